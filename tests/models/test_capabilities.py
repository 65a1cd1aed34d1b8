"""The record of a network's optional members."""

from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.lstm import LSTM
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.synthetic import GPT2
from sentspace_jax.models.transformer.weights import abstract_transformer
from tests.helpers import PositionModel, random_lstm


def offered(network):
    """Returns the names of the fields that are true."""
    fields = capabilities_of(network)._asdict()
    return {name for name, value in fields.items() if value is True}


def test_a_network_without_optional_members_offers_nothing():
    plain = capabilities_of(PositionModel())
    assert offered(PositionModel()) == set()
    assert (plain.prefix_length, plain.site, plain.weight_dtype) == (0, None, "float32")
    assert plain == capabilities_of(None)


def test_each_kind_of_network_offers_its_own_shortcuts():
    transformer = abstract_transformer(GPT2)
    anywhere = {"costly", "can_prefill", "can_change_site", "can_shard", "has_states_at_offset"}
    at_a_block = anywhere | {"can_pack", "can_decode_above_site"}
    assert offered(transformer) == at_a_block | {"acts_late"}
    assert offered(transformer.at_site("block:6-11")) == at_a_block
    assert offered(transformer.at_site("prefix:2")) == anywhere | {
        "acts_at_start",
        "normalizes_prefix",
    }
    assert capabilities_of(transformer.at_site(3)).site == "block:3"
    assert offered(random_lstm()) == {"can_skip_padding", "can_skip_attended_padding"}


def test_a_subclass_loses_the_shortcuts_for_the_methods_that_it_overrides():
    class OtherFeatures(Transformer):
        def features(self, precomputed, offset):
            return 2 * super().features(precomputed, offset)

    class OtherStep(Transformer):
        def step(self, state, token, offset):
            return super().step(state, token + 1, offset)

    class OtherLSTM(LSTM):
        def precompute(self, inputs):
            return super().precompute(inputs + 1)

    transformer = abstract_transformer(GPT2)
    assert offered(transformer) - offered(OtherFeatures(**vars(transformer))) == {"can_pack"}
    assert offered(transformer) - offered(OtherStep(**vars(transformer))) == {
        "can_prefill",
        "can_decode_above_site",
    }
    assert offered(OtherLSTM(**vars(random_lstm()))) == set()


def test_a_subclass_keeps_a_shortcut_that_it_declares_again():
    class Repacked(Transformer):
        packs = True

        def features(self, precomputed, offset):
            return super().features(precomputed, offset)

    assert capabilities_of(Repacked(**vars(abstract_transformer(GPT2)))).can_pack
