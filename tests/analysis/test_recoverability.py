import pytest
import scipy.stats

import sentspace_jax as ss
from sentspace_jax.analysis.recoverability import (
    effective_dimension,
    effective_dimensions,
    paired_difference,
    summarize,
)
from sentspace_jax.analysis.tables import format_table


def row(score, **changes):
    settings = {"model": "m", "dim": 8, "dataset": "d", "recipe": "r", "beam": 5}
    run = {"sentence": 0, "init": 0, "projection": None, "tokens": 10, "evaluations": 1}
    measures = dict.fromkeys(("exact_match", "prefix_match", "bleu"), score)
    after = {"tokens_after_error": 0, "right_after_error": 0}
    return settings | run | measures | after | {"recovered": score == 100} | changes


def curve(**scores):
    return [
        row(score, dim=int(dim[1:]), sentence=sentence)
        for dim, listed in scores.items()
        for sentence, score in enumerate(listed)
    ]


def test_runs_are_averaged_within_a_sentence_first():
    rows = [row(100, init=init) for init in range(4)] + [row(0, sentence=1)]
    [line] = summarize(rows).to_dict("records")
    assert (line["bleu"], line["recovered"], line["sentences"], line["runs"]) == (50, 50, 2, 5)


def test_the_band_is_the_deviation_between_repeats_not_between_sentences():
    scores = {(0, 0): 100, (1, 0): 0, (0, 1): 100, (1, 1): 20}
    rows = [row(score, sentence=s, projection=p) for (s, p), score in scores.items()]
    assert summarize(rows)["bleu_sd"].item() == pytest.approx(50**0.5)
    assert summarize(rows[:2])["bleu_sd"].isna().all()


@pytest.mark.parametrize("recovered", [0, 7, 20])
def test_the_interval_is_wilsons_over_sentences_however_many_runs_each_has(recovered):
    rows = [row(100 * (n < recovered), sentence=n, init=i) for n in range(20) for i in range(3)]
    wanted = scipy.stats.binomtest(recovered, 20).proportion_ci(method="wilson")
    found = summarize(rows)[["recovered_low", "recovered_high"]].to_numpy()[0]
    assert found / 100 == pytest.approx(wanted, abs=1e-4)


def test_lengths_fall_in_bins_named_by_their_upper_end():
    rows = [row(n, sentence=n, tokens=n) for n in (1, 10, 11)]
    assert summarize(rows, length_step=10)[["length", "bleu"]].to_numpy().tolist() == [
        [10, 5.5],
        [20, 11],
    ]


def test_the_share_right_after_a_first_error_is_pooled_over_tokens():
    rows = [row(0, sentence=n, tokens_after_error=n, right_after_error=1) for n in (1, 9)]
    assert summarize(rows)["right_after_error"].item() == 20


def test_equations_7_and_8():
    rows = curve(d128=[10] * 9, d256=[80] * 9, d512=[95] * 9, d1024=[95] * 9, d2048=[90] * 9)
    rows[-1]["recovered"] = True
    assert effective_dimension(rows, 79) == (256, 256, 256)
    assert effective_dimension(rows, 80).dim == effective_dimension(rows).dim == 512
    assert str(effective_dimension(rows, 99)) == "not reached"
    assert effective_dimensions(rows, [None, 99])["dim"].isna().tolist() == [False, True]


def test_rows_in_which_nothing_was_recovered_have_no_effective_dimension():
    rows = curve(d128=[7] * 3, d256=[60] * 3)
    assert effective_dimension(rows) == effective_dimension(rows, 50) == (None, None, None)
    rows += [run | {"model": "other", "recovered": run["dim"] == 256} for run in rows]
    table = effective_dimensions(rows, [None, 80])
    assert table["dim"].fillna(0).tolist() == [0, 0, 256, 0]
    printed = [" ".join(line.split()) for line in format_table(table).splitlines()[1:]]
    assert printed == [
        "m d r 5 best dim (Eq. 8)" + " none recovered" * 3,
        "m d r 5 above 80" + " none recovered" * 3,
        "other d r 5 best dim (Eq. 8) 256 256 256",
        "other d r 5 above 80" + " not reached" * 3,
    ]


def test_the_interval_widens_where_sentences_disagree():
    rows = curve(d128=[0] * 10, d256=[100] * 5 + [0] * 5, d512=[100] * 7 + [0] * 3)
    assert str(effective_dimension(rows, 60)) == "512 (256 to not reached)"


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([row(1), row(1, beam=1)], "one beam"),
        ([row(1), row(1, dim=16, sentence=1)], "same sentences"),
        ([], "no rows"),
    ],
)
def test_rows_that_do_not_compare_are_refused(rows, cause):
    with pytest.raises(ss.InputError, match=cause):
        effective_dimension(rows)


def test_a_paired_difference_cancels_what_makes_a_sentence_hard():
    before = curve(d8=range(0, 100, 10))
    after = curve(d16=[score + 2 + score % 20 / 5 for score in range(0, 100, 10)])
    mean, low, high = paired_difference(after[::-1], before)
    assert 2 < low < mean == 3 < high < 4
    for other, cause in ((before + after, "hold several"), (before[1:], "same sentences")):
        with pytest.raises(ss.InputError, match=cause):
            paired_difference(after, other)
