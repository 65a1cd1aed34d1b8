import pytest
from generation import compare_strategies, draw_strategies

from tests.helpers import CORPUS


def test_hotter_sampling_is_less_predictable(tiny):
    tables = compare_strategies(tiny, tiny, CORPUS[:8], max_tokens=3)
    by_temperature = tables["summary"].query("setting == 'temperature'")
    coldest, hottest = by_temperature.iloc[[0, -1]].to_dict("records")
    assert coldest["median_probability"] > hottest["median_probability"]
    assert set(tables["probabilities"]["text"]) == {"human", "beam 5", "sampled", "top-p 0.8"}
    assert len(draw_strategies(tables).axes) == 5


@pytest.mark.slow
def test_generation(launch, tiny_folders, corpus, tmp_path):
    flags = f"--model={tiny_folders[0]}", f"--judge={tiny_folders[1]}", "--max_tokens=3"
    assert "top_p" in launch("generation", f"--file={corpus}", "--count=4", "--output=.", *flags)
    assert (tmp_path / "generation.png").read_bytes().startswith(b"\x89PNG")
