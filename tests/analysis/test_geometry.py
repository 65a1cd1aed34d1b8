import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis import diversity, geometry
from sentspace_jax.analysis.geometry.hidden_states import mean_states
from sentspace_jax.analysis.geometry.similarity import correlate
from tests.helpers import CORPUS


def test_similarity_is_by_rank_and_knows_its_sign():
    angles = np.array([0.1, 0.5, 1.0, 2.0, 3.0])
    z = np.stack([[[1, 0], [np.cos(angle), np.sin(angle)]] for angle in angles]).reshape(-1, 2)
    pairs = [geometry.RatedPair("a", "b", rating) for rating in [*np.exp(-angles)] * 2]
    assert correlate(np.concatenate([z, -z]), pairs)["spearman"] == pytest.approx(100, abs=1)
    reversed_pairs = [pair._replace(rating=-pair.rating) for pair in pairs]
    assert correlate(np.concatenate([z, -z]), reversed_pairs)["spearman"] == pytest.approx(
        -100, abs=1
    )


def test_a_transformers_hidden_states_are_the_stream_at_its_site(tiny_llama):
    space = ss.load(tiny_llama)
    tokenizer = space.model.tokenizer
    stream = space.model.network.precompute(
        np.array([tokenizer.start_id, *tokenizer.encode("owl")])
    )
    np.testing.assert_allclose(mean_states(space, ["owl"])[0], stream[1:].mean(axis=0), atol=1e-4)
    with pytest.raises(ss.InputError, match="own dim"):
        mean_states(ss.load(space.model, dim=8), ["owl"])


@pytest.mark.slow
def test_the_experiment_rates_each_direction_beside_its_bounds(tiny, tmp_path):
    sides = []
    for word, other in (("lost", "fed"), ("fed", "lost")):
        texts = [text for text in CORPUS if word in text]
        (tmp_path / "examples").write_text("\n".join(texts))
        (tmp_path / "rewrites").write_text(
            "".join(f"{t}\t{t.replace(word, other)}\n" for t in texts)
        )
        sides += [
            geometry.read_reviews(tmp_path / "examples", tmp_path / "rewrites", group=4, count=2)
        ]
    (tmp_path / "pairs").write_text(f'"{CORPUS[0]}",{CORPUS[0]},5\n{CORPUS[0]},{CORPUS[-1]},0.5\n')
    pairs = geometry.read_rated_pairs(tmp_path / "pairs")
    tables = geometry.run_geometry(
        tiny, {"plain": "fast"}, sides, pairs, tmp_path, strengths=[0, 9]
    )
    sentiment = tables["sentiment"].set_index("direction")
    assert sentiment.loc[["none", "people"], "flipped"].tolist() == [0, 100]
    for name in ("z", "hidden states", "random"):
        assert sentiment.loc[name, "unchanged"].tolist() == [100, 0]
    [fits] = tables["fits"].to_dict("records")
    assert 0 < fits["same_sentence_distance"] < fits["other_sentence_distance"]
    assert tables["similarity"]["spearman"].iloc[[0, 2]].tolist() == pytest.approx([100, 100])
    assert len(list(tmp_path.glob("geometry.*.csv"))) == 3


def test_a_malformed_line_is_named(tmp_path):
    (tmp_path / "bad").write_text("a,b,1\na,b,high\n")
    with pytest.raises(ss.InputError, match="line 2: expected two sentences and a number"):
        geometry.read_rated_pairs(tmp_path / "bad")
    (tmp_path / "bad").write_text("A fine meal.\n")
    with pytest.raises(ss.InputError, match="line 1: expected a sentence, a tab"):
        geometry.read_reviews(tmp_path / "bad", tmp_path / "bad", group=1, count=2)


def test_hotter_sampling_is_less_predictable(tiny):
    tables = diversity.compare_strategies(tiny, CORPUS[:8], max_tokens=3)
    by_temperature = tables["summary"].query("setting == 'temperature'")
    coldest, hottest = by_temperature.iloc[[0, -1]].to_dict("records")
    assert coldest["median_probability"] > hottest["median_probability"]
    assert set(tables["probabilities"]["text"]) == {"human", "beam 5", "sampled", "top-p 0.8"}
    assert len(diversity.draw_strategies(tables).axes) == 5
