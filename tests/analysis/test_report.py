import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from sentspace_jax.analysis.recoverability import summarize
from sentspace_jax.analysis.sweep import report
from tests.analysis.test_recoverability import curve, row


def test_the_figure_is_laid_out_like_the_papers():
    rows = [
        row(score, model=model, dim=dim, sentence=tokens, tokens=tokens)
        for model in ("small", "$large$")
        for dim in (256, 128)
        for tokens, score in ((5, 100), (7, 100), (30, 0), (50, dim / 4))
    ]
    figure = report.recoverability_figure(report.summarize_by_length(rows))
    assert [panel.get_title() for panel in figure.axes[:2]] == ["small", r"\$large\$"]
    labels = [panel.get_ylabel() for panel in figure.axes[::2]]
    assert labels == ["Exact match", "BLEU", "Prefix match"]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["128", "256"]
    assert figure.axes[0].lines[1].get_xydata().tolist() == [[6, 100], [40, 32]]
    band = figure.axes[0].collections[1].get_paths()[0].vertices
    assert band[band[:, 0] == 6, 1].min() == pytest.approx(34.2, abs=0.1)  # for 2 of 2


@settings(max_examples=15)
@given(st.lists(st.integers(1, 100), min_size=1, max_size=120))
def test_bins_of_length_hold_every_sentence_once_and_do_not_overlap(lengths):
    bins = report.summarize_by_length([row(0, sentence=n, tokens=t) for n, t in enumerate(lengths)])
    bins = bins.sort_values("length")
    below = [sum(length <= edge for length in lengths) for edge in bins["length"]]
    assert bins["sentences"].cumsum().tolist() == below and below[-1] == len(lengths)


def test_a_report_names_each_curve_safely(tmp_path):
    rows = curve(d128=[10] * 9, d256=[90] * 9, d512=[90] * 9)
    rows = [one | {"recovered": one["dim"] > 128} for one in rows]
    rows += [one | {"recipe": "=\x1b[2J", "exact_match": 0, "recovered": False} for one in rows]
    printed = report.write_report(rows, tmp_path, [80])
    assert "effective dimension of m, r: 256 (256 to 256), where exact match peaks at 90" in printed
    assert "[2J: nothing was recovered" in printed
    assert "above 80: 256" in printed and "\x1b" not in printed
    written = pd.read_csv(tmp_path / "summary.csv")
    assert written["recipe"].tolist() == ["r"] * 3 + ["'=\x1b[2J"] * 3
    assert written["bleu_low"].tolist() == pytest.approx(summarize(rows)["bleu_low"], rel=1e-5)


@pytest.mark.parametrize(
    ("scores", "ending"),
    [
        ((10, 40), "40.0; it may be larger than any dim tried"),
        ((100, 100), "100.0; it may be smaller than any dim tried"),
        ((40, 100), "100.0"),
    ],
)
def test_a_best_dim_at_an_end_of_the_grid_is_said_to_be_so(scores, ending):
    rows = curve(d128=[scores[0]] * 3, d256=[scores[1]] * 3)
    rows[-1]["recovered"] = True
    assert report._best_dim(pd.DataFrame(rows)).endswith(ending)


def test_a_long_name_is_wrapped_above_its_panel():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct block:3"
    figure = report.recoverability_figure(report.summarize_by_length([row(50, model=name)]))
    assert figure.axes[0].get_title() == "HuggingFaceTB/SmolLM2-135M-\nInstruct block:3"


def test_a_sweep_that_recovered_nothing_has_no_effective_dimension(tmp_path):
    printed = report.write_report(curve(d128=[2] * 3, d256=[5] * 3), tmp_path, [50])
    assert "nothing was recovered" in printed and "too weak" in printed
    assert "larger" not in printed and "effective dimension of" not in printed
    assert "brackets" not in printed
    assert pd.read_csv(tmp_path / "effective_dimension.csv")["dim"].isna().all()
