"""What a network says of itself, which is all that other parts go by."""

import dataclasses
import types

import pytest

import sentspace_jax as ss
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.transformer.synthetic import GPT2
from sentspace_jax.models.transformer.weights import abstract_transformer
from tests.helpers import PositionModel, digit_model


@pytest.mark.parametrize(
    ("site", "prefix_length", "acts_at_start", "blocks_after", "groups"),
    [
        (None, 0, False, 3, ("residual8",)),
        ("block:0+4", 0, False, 12, ()),
        ("first:3+9", 0, True, 9, ("residual2", "residual8")),
        ("prefix:2", 2, True, 12, ()),
    ],
)
def test_a_transformer_describes_its_site(site, prefix_length, acts_at_start, blocks_after, groups):
    network = abstract_transformer(GPT2).at_site(site)
    assert (network.prefix_length, network.acts_at_start) == (prefix_length, acts_at_start)
    assert network.weights_after_offset == blocks_after * 12 * 768**2
    assert network.groups_at_offset == groups


def test_vectors_find_a_custom_model_at_the_site_it_has(tiny):
    model = dataclasses.replace(tiny.model, site="cells")
    vectors = ss.load(model).encode("too long to be fitted", max_tokens=2)
    assert ss.load_for(vectors, model).model is model
    with pytest.raises(ss.InputError, match="only a transformer has sites"):
        ss.load(model, site="gates")


def test_any_network_that_offers_it_moves_to_another_site(tiny):
    network = types.SimpleNamespace(at_site=lambda site: types.SimpleNamespace(site=f"at:{site}"))
    moved = load_model(dataclasses.replace(tiny.model, network=network), site=2)
    assert moved.site == moved.network.site == "at:2"


def test_a_prefix_that_cannot_be_moved_is_scored_at_zero():
    class Prefixed(PositionModel):
        prefix_length = 2

    space = ss.load(dataclasses.replace(digit_model(), network=Prefixed()))
    assert space.score("01").perplexity[0] == pytest.approx(5)
