"""Fitting and decoding where a model's lower part is kept and its searches start small."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.base import LanguageModel
from sentspace_jax.cli.main import main
from tests.helpers import DigitTokenizer, PositionModel, change_json, pretrained_folder, read_rows


class CostlyModel(PositionModel):
    """Its logits also favour repeating the input, so a wrong precomputed row shows."""

    costly = True

    def step(self, state, token, offset):
        state, features = super().step(state, token, offset)
        return state, features + self.precompute(token)

    def precompute(self, inputs):
        return 2 * jnp.eye(self.vocab_size)[inputs]

    def features(self, precomputed, offset):
        return super().features(precomputed, offset) + precomputed


def costly_space(**changes):
    return ss.load(LanguageModel(CostlyModel(**changes), DigitTokenizer(), str, "costly", "costly"))


def test_what_is_precomputed_is_kept_and_the_figures_are_exact():
    batches = []

    class Counted(CostlyModel):
        def precompute(self, inputs):
            if inputs.ndim:
                jax.debug.callback(lambda inputs: batches.append(inputs), inputs)
            return super().precompute(inputs)

    space = ss.load(LanguageModel(Counted(), DigitTokenizer(), str, "costly", "costly"))
    texts = ["", "0", "12", "303", "0123012301", "3210", "11", "2" * 9, "01"]
    recipe = dataclasses.replace(ss.make_recipe(), shortlist=3, precondition=False)
    vectors = space.encode(texts, recipe=recipe, batch_size=2)
    assert vectors.recovered.all() and space.decode(vectors) == texts
    # A batch may have one spare row.
    assert len(texts) <= len(batches) <= 2 * len(texts) < vectors.evaluations.sum()
    assert (vectors.evaluations % recipe.round_length != 1).any()  # no wait for a refresh
    capped = space.encode(texts, recipe=recipe, batch_size=2, steps=2, solver=ss.Polyak())
    for fitted in (vectors, capped):
        logits = ss.logits(
            space.model.network, space.injection, fitted.z[3], np.array([4, 3, 0, 3])
        )
        chosen = np.eye(5, dtype=bool)[[3, 0, 3, 4]]
        margins = logits[chosen] - np.where(chosen, -np.inf, logits).max(axis=1)
        assert fitted.margin[3] == pytest.approx(float(margins.min()), abs=1e-5)
    assert (capped.status[3], capped.evaluations[3]) == ("step_limit", 3)


def test_a_named_recipe_takes_the_settings_for_a_costly_model():
    fitting = costly_space().encode("01", solver="polyak").fitting
    assert fitting == ss.make_recipe(model=costly_space().model).record().to_json() | {"seed": 0}
    assert fitting["solver_settings"]["longest_step"] > ss.make_recipe().solver.longest_step


@pytest.mark.parametrize("site", ["prefix", "first:1"])
def test_a_site_at_one_position_learns_a_full_metric(tiny_llama, site):
    early, usual = (ss.make_recipe(model=ss.load(tiny_llama, site=at).model) for at in (site, 1))
    assert (type(early.solver), type(usual.solver)) == (ss.SpaceDilation, ss.Polyak)


def test_a_late_block_recovers_texts_with_the_solver_that_is_tuned_for_it(tiny_llama):
    space = ss.load(tiny_llama, site=2)
    vectors = space.encode(["xx", "yyy"], margin=0.1)
    assert vectors.fitting["solver"] == "LimitedMemoryDilation"
    assert space.decode(vectors) == ["xx", "yyy"]


class CachingModel(CostlyModel):
    """Its state grows with the positions, and beyond them it says nonsense."""

    def initial_state(self, positions):
        return jnp.int32(0), jnp.zeros(positions)

    def step(self, state, token, offset):
        position, features = super().step(state[0], token, offset)
        return (position, state[1]), jnp.where(position <= len(state[1]), features, -features)


def test_a_search_that_outgrows_its_first_cache_runs_again():
    space = ss.load(LanguageModel(CachingModel(5, 100), DigitTokenizer(), str, "cache", "cache"))
    assert space.plan.cache_lengths(99) == [96, 99]
    texts = ["012" * 33, "1" * 96, "2"]
    z = np.zeros((3, 100, 5), np.float32)
    for row, text in enumerate(texts):
        z[row, np.arange(len(text) + 1), [*map(int, text), 4]] = 9
    found = space.search(z.reshape(3, -1))
    assert [(one.text, one.finished) for one in found] == [(text, True) for text in texts]
    assert space.wrap(z.reshape(3, -1), texts).recovered.all()


def test_a_transformer_goes_through_the_commands_and_stops_on_any_end_id(tmp_path, capsys):
    folder, vectors = pretrained_folder("gpt2", tmp_path), str(tmp_path / "v.npz")
    change_json(folder / "generation_config.json", eos_token_id=[256, 258])
    texts = ["--text", "H", "--text", "é"]
    model = ["--model", str(folder), "--site", "0-2"]
    assert main(["encode", *texts, *model, "--output", vectors, "--strict"]) == 0
    assert main(["decode", vectors, "--strict", "--output", str(tmp_path / "r.jsonl")]) == 0
    assert [row["decoded"] for row in read_rows(tmp_path / "r.jsonl")] == ["H", "é"]
    saved = ss.Vectors.load(vectors)
    assert (saved.max_tokens, saved.z.shape) == (79, (2, 96))
    assert main(["recover", *texts, *model, "--max-tokens", "80"]) == 2
    assert "the model's 80 positions" in capsys.readouterr().err
    space = ss.load_for(saved)
    assert space.model.tokenizer.end_ids == (256, 258)
    other_end = 1000 * np.tile(space.model.network.embedding[258], (2, 3))
    [found, _] = space.search(other_end)
    assert found.finished and found.ids == []


def test_the_plain_score_leaves_a_prefix_out(tiny_llama):
    prefixed = ss.load(tiny_llama, site="prefix")
    assert prefixed.score("abc").log_prob == ss.load(tiny_llama).score("abc").log_prob
    assert prefixed.score("abc", np.zeros(32)).log_prob != prefixed.score("abc").log_prob
