import dataclasses
import itertools
from pathlib import Path

import pandas as pd
import pytest

import sentspace_jax as ss
from paper.generation import compare_strategies, draw_strategies
from sentspace_jax.text.preprocessing import Preprocessing
from tests.helpers import CORPUS


def test_hotter_sampling_is_less_predictable(tiny):
    tables = compare_strategies(tiny, tiny, CORPUS[:8], max_tokens=3)
    by_temperature = tables["summary"].query("setting == 'temperature'")
    coldest, hottest = by_temperature.iloc[[0, -1]].to_dict("records")
    assert coldest["median_probability"] > hottest["median_probability"]
    assert set(tables["probabilities"]["text"]) == {"human", "beam 5", "sampled", "top-p 0.8"}
    assert len(draw_strategies(tables).axes) == 7


@pytest.mark.parametrize("lowercase", [False, True])
def test_text_goes_through_moses_once(tiny, monkeypatch, lowercase):
    seen = []

    def preprocess(self, text):
        seen.extend([text] * self.moses)
        return text

    monkeypatch.setattr(Preprocessing, "__call__", preprocess)
    space, judge = (
        ss.load(dataclasses.replace(tiny.model, preprocess=Preprocessing(case, moses=True)))
        for case in (False, lowercase)
    )
    compare_strategies(space, judge, CORPUS[:8], max_tokens=3)
    assert seen == CORPUS[:8]


def test_no_labels_overlap_in_the_published_figure():
    summary = pd.read_csv(Path(__file__).parents[2] / "docs/results/generation.summary.csv")
    traces = pd.DataFrame({"text": ["human", "sampled"], "probability": 0.5})
    figure = draw_strategies({"summary": summary, "probabilities": traces})
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for panel in figure.axes for label in panel.texts]
    assert len(boxes) == 21
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


@pytest.mark.slow
def test_generation(launch, tiny_folders, corpus, tmp_path):
    flags = f"--model={tiny_folders[0]}", f"--judge={tiny_folders[1]}", "--max_tokens=3"
    assert "top_p" in launch("generation", f"--file={corpus}", "--count=4", "--output=.", *flags)
    assert (tmp_path / "generation.png").read_bytes().startswith(b"\x89PNG")
