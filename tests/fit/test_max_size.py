"""`max_size` caps a vector in units of the activations that it is added to."""

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from tests.helpers import digit_model, slow

TEXT = "The owl saw a boat."


def size_of(z, norms):
    lengths = np.linalg.norm(np.reshape(z, (len(norms), -1)), axis=1)
    return np.sqrt(((lengths / norms) ** 2).sum())


@pytest.mark.parametrize("site", ["block:1", slow("block:0-2")])
def test_a_shared_fit_ends_on_the_cap_at_any_site(tiny_llama, site):
    space = ss.load(tiny_llama, site=site)
    options = {"shared": True, "objective": "likelihood", "steps": 5, "precondition": False}
    vectors = space.encode("owl", max_size=0.05, **options)
    assert 0.0499 < size_of(vectors.z, space.activation_norms) <= 0.05
    assert space.sizes(vectors) == pytest.approx([0.05], rel=1e-4)
    assert vectors.fitting["max_size"] == 0.05 and vectors.fitting["max_norm"] is None


@pytest.mark.slow
def test_the_tighter_of_two_caps_holds(tiny):
    norms = tiny.activation_norms
    by_size = tiny.encode(TEXT, steps=5, max_size=0.5, max_norm=1e6)
    assert 0.499 < size_of(by_size.z, norms) <= 0.5
    half = 0.5 * float(np.linalg.norm(by_size.z))
    by_norm = tiny.encode(TEXT, steps=5, max_size=0.5, max_norm=half)
    assert 0.999 * half < np.linalg.norm(by_norm.z) <= half and size_of(by_norm.z, norms) < 0.5


def test_the_pure_fit_needs_the_units(tiny):
    tokens = jax.tree.map(lambda rows: rows[0], tiny.tokens(TEXT))
    given = tiny.model.network, tiny.injection, tokens, np.zeros(tiny.dim)
    with pytest.raises(ss.InputError, match="needs activation_norms"):
        ss.fit(*given, recipe=ss.make_recipe(max_size=0.5))


@pytest.mark.slow
def test_the_pure_fit_keeps_to_the_cap(tiny):
    tokens = jax.tree.map(lambda rows: rows[0], tiny.tokens(TEXT))
    given = tiny.model.network, tiny.injection, tokens, np.zeros(tiny.dim)
    recipe = ss.make_recipe(max_size=0.5, steps=10)
    result = ss.fit(*given, recipe=recipe, activation_norms=tiny.activation_norms)
    assert 0.499 < size_of(result.z, tiny.activation_norms) <= 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"site": "prefix"}, "site prefix:1"),
        ({"site": "first:1"}, "site first:1"),
        ({"dim": 8}, "other than 32"),
        ({"dim": 64}, "other than 32"),
        ({"model": digit_model()}, "of your own"),
    ],
)
def test_a_space_without_sizes_is_refused(tiny_llama, tmp_path, options, cause):
    space = ss.load(**{"model": tiny_llama} | options)
    with pytest.raises(ss.InputError, match=f"{cause}.*--max-norm"):
        space.encode("1", max_size=1, output=tmp_path / "v.npz")
    assert not any(tmp_path.iterdir())
    with pytest.raises(ss.InputError, match=cause):
        space.sizes(np.zeros(space.dim))
