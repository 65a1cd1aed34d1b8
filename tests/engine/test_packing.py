"""Sentences that lie end to end fit as they do in rows of their own."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.engine.packing import Packing, first_fit
from tests.helpers import pretrained_folder

ROWS, LANES, PLACES = 6, 2, 16
TEXTS = ["H", "", "é", "abc", "a longer one, of more than one tile", "xy"]


@jax.jit
def lay_out(lengths, wanted):
    chosen = first_fit(lengths, jnp.where(wanted, lengths, 0), ROWS, LANES, PLACES)
    packing = Packing.of(jnp.append(lengths, 0)[chosen], LANES, PLACES)
    numbered = 1 + jnp.arange(ROWS * PLACES).reshape(ROWS, PLACES)
    packed = packing.pack(numbered)
    unpacked = jax.vmap(lambda row: packing.unpack(packed, row, PLACES))(jnp.arange(ROWS))
    return chosen, packing, packed, unpacked == numbered


@given(st.lists(st.tuples(st.integers(1, PLACES), st.booleans()), min_size=9, max_size=9))
def test_each_chosen_sentence_lies_whole_in_one_lane(sentences):
    lengths, wanted = map(np.array, zip(*sentences, strict=True))
    chosen, packing, packed, returned = jax.device_get(lay_out(lengths, wanted))
    taken = chosen[chosen < len(lengths)]
    assert len(set(taken)) == len(taken) and wanted[taken].all()
    assert lengths[taken].max(initial=0) == lengths[wanted].max(initial=0)
    assert np.count_nonzero(packed) == packing.used.sum() == lengths[taken].sum()
    for row in np.flatnonzero(chosen < len(lengths)):
        assert returned[row, : lengths[chosen[row]]].all()
        assert len(set(np.nonzero(packing.used & (packing.row == row))[0])) == 1


def test_a_short_sentence_fills_what_a_longer_one_cannot():
    assert first_fit(*[jnp.array([9, 8, 7, 2])] * 2, 3, 1, 16).tolist() == [0, 2, 4]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt2", {"site": "0-1", "dim": 40}),
        ("llama-tied", {"site": "first:1", "plan": {"keep_precomputed": False}}),
    ],
)
def test_packed_fits_equal_padded_ones(name, options, tmp_path):
    plan = {"platform": "cpu"} | options.get("plan", {})
    space = ss.load(pretrained_folder(name, tmp_path), **options | {"plan": plan})
    recipe = dataclasses.replace(ss.make_recipe(model=space.model, steps=3), shortlist=32)
    packed, padded = (
        space.with_plan(packing=packing).encode(TEXTS, recipe=recipe, max_tokens=47)
        for packing in (True, False)
    )
    assert space.plan.packing and packed.evaluations.tolist() == padded.evaluations.tolist()
    np.testing.assert_allclose(packed.z, padded.z, rtol=0.01, atol=1e-3 * np.abs(padded.z).max())
    np.testing.assert_allclose(packed.margin, padded.margin, atol=0.01)


class Poisoned(ss.Margin):
    """Its loss and gradient are NaN wherever a target has the logit `logit`."""

    logit: float = np.inf
    tokenwise = True

    def __call__(self, target, rivals):
        return super().__call__(
            target * jnp.where(abs(target - self.logit) < 1e-5, jnp.nan, 1), rivals
        )


@pytest.mark.parametrize("cause", ["overflow", "readout"])
def test_a_fit_that_is_not_finite_spares_its_neighbours(tiny_llama, cause):
    space = ss.load(tiny_llama, plan={"packing": True, "precision": "highest"})  # as on a CPU
    recipe = dataclasses.replace(ss.make_recipe(steps=2, objective=Poisoned()), precondition=False)
    init, texts = np.zeros((3, space.dim), np.float32), ["abcd", "xyz", "H"]
    calm = space.encode(texts, init=init, recipe=recipe)
    if cause == "overflow":
        init[1] = 3e38
    else:
        ids = space.model.tokenizer.encode("xy")
        inputs = np.array([space.model.tokenizer.start_id, ids[0]])
        logit = ss.logits(space.model.network, space.injection, init[1], inputs)[1, ids[1]]
        recipe = dataclasses.replace(recipe, objective=Poisoned(logit=float(logit)))
    found = space.encode(texts, init=init, recipe=recipe)
    assert found.status[1] == "not_finite"
    np.testing.assert_allclose(found.z[::2], calm.z[::2], atol=1e-4)


@pytest.mark.parametrize("options", [{"site": "prefix"}, {"dim": 64}])
def test_what_cannot_be_packed_is_padded_and_refuses_the_setting(tiny_llama, options):
    space = ss.load(tiny_llama, **options)
    assert not space.plan.packing
    with pytest.raises(ss.InputError, match="packing needs"):
        print(space.with_plan(packing=True).plan)
