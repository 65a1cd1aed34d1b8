"""The language models within Gemma 3 and Mistral 3, as their publishers and users save them."""

import json

import pytest

import sentspace_jax as ss
from sentspace_jax.models.sources import find_source
from sentspace_jax.models.transformer.files import read_config
from tests.helpers import change_json, pretrained_folder
from tests.models.test_configs import ABSENT, changed
from tests.models.test_pretrained_files import assert_same_model, rewrite_weights

TIED = "tie_word_embeddings"
IDS = {"bos_token_id": ABSENT, "eos_token_id": ABSENT}
# Changes to the top level and to `text_config` which spell a tiny checkpoint as it is published.
PUBLISHED = {
    "gemma3": (
        {TIED: ABSENT, "dtype": ABSENT, "torch_dtype": "bfloat16"}
        | {"bos_token_id": 256, "eos_token_id": [256]},
        IDS
        | dict.fromkeys([TIED, "layer_types", "rope_parameters", "rms_norm_eps"], ABSENT)
        | dict.fromkeys(["hidden_activation", "final_logit_softcapping"], ABSENT)
        | {"sliding_window_pattern": 2, "rope_theta": 900, "rope_local_base_freq": 20}
        | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    ),
    "mistral3": ({TIED: ABSENT}, {TIED: ABSENT, "rope_parameters": ABSENT, "rope_theta": 10_000}),
}
# What stands before the decoder's tensors and before the readout.
LAYOUTS = {
    "newer": ("model.language_model.", ""),
    "compiled": ("_orig_mod.model.language_model.", "_orig_mod."),
}


def change_config(folder, outer, inner):
    """Rewrites the top level and the `text_config` of a copy of a tiny checkpoint."""
    values = changed(folder.name, {})["text_config"] | inner
    text = {key: value for key, value in values.items() if value is not ABSENT}
    config = changed(folder.name, {"text_config": text} | outer)
    (folder / "config.json").write_text(json.dumps(config))


def move_tensors(folder, decoder, readout):
    def moved(name):
        if name.startswith("language_model.lm_head."):
            return readout + name.removeprefix("language_model.")
        if name.startswith("language_model."):
            return decoder + name.removeprefix("language_model.model.")
        return decoder.removesuffix("language_model.") + name

    rewrite_weights(folder, lambda all: {moved(name): all[name] for name in all})


def drop_readout(folder):
    rewrite_weights(folder, lambda all: {name: all[name] for name in all if "lm_head" not in name})


@pytest.mark.parametrize("name", PUBLISHED)
@pytest.mark.parametrize("layout", [None, *LAYOUTS])
def test_a_published_config_and_any_layout_give_the_same_model(name, layout, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    before = ss.load(folder).model
    change_config(folder, *PUBLISHED[name])
    if layout:
        move_tensors(folder, *LAYOUTS[layout])
    after = ss.load(folder).model
    assert_same_model(after, before)
    assert after.weights_signature == before.weights_signature


def test_the_sparse_config_of_gemma_3_4b_gives_its_sizes(tmp_path):
    text = {"hidden_size": 2560, "intermediate_size": 10_240, "num_hidden_layers": 34}
    text |= {"sliding_window": 1024, "rope_scaling": {"rope_type": "linear", "factor": 8.0}}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    config, _, sizes = read_config(find_source(tmp_path))
    assert config.get("model_type") == "gemma3" and sizes.tied
    assert (sizes.vocab_size, sizes.heads, sizes.key_heads, sizes.head_size) == (262_208, 8, 4, 256)
    local, full = sizes.layer_types
    assert (local.window, local.frequencies[0], full.frequencies[0]) == (1024, 1, 1 / 8)
    assert [block for block, kind in enumerate(sizes.layer_pattern) if kind] == [5, 11, 17, 23, 29]


@pytest.mark.parametrize(
    ("outer", "inner", "expected"),
    [
        ({"eos_token_id": [7, 9]}, {}, (256, (7, 9))),
        ({"eos_token_id": None}, {}, (256, (256,))),
        ({"eos_token_id": [1, 106]}, IDS, (2, (1, 106))),
    ],
)
def test_ids_at_the_top_level_come_first(outer, inner, expected, tmp_path):
    folder = pretrained_folder("gemma3", tmp_path)
    (folder / "generation_config.json").unlink()
    change_config(folder, outer, inner)
    tokenizer = ss.load(folder).model.tokenizer
    assert (tokenizer.start_id, tokenizer.end_ids) == expected


def test_the_outer_model_ties_only_a_readout_that_is_not_stored(tmp_path):
    folder = pretrained_folder("mistral3", tmp_path)
    before = ss.load(folder).model
    change_json(folder / "config.json", tie_word_embeddings=True)
    assert_same_model(ss.load(folder).model, before)
    drop_readout(folder)
    network = ss.load(folder).model.network
    assert (network.readout.weight == network.embedding).all()
    change_config(folder, {TIED: False}, {TIED: True})
    with pytest.raises(ss.InputError, match=r"lacks the tensor lm_head\.weight"):
        ss.load(folder)


@pytest.mark.parametrize(
    ("outer", "inner", "cause"),
    [
        ({"text_config": ABSENT}, {}, "text_config.*got `null`"),
        ({"quantization_config": {"quant_method": "fp8"}}, {}, "quantization_config"),
        ({"auto_map": {"AutoModel": "code.Model"}}, {}, "auto_map"),
        ({}, {"model_type": "mistral4"}, "text_config: model_type must be .*, not 'mistral4'"),
        ({}, {"hidden_size": "16"}, "text_config: hidden_size"),
        ({}, {"num_hidden_layers": 2}, r"has the tensor layers\.2\."),
    ],
)
def test_an_unsupported_or_wrong_setting_is_named(outer, inner, cause, tmp_path):
    folder = pretrained_folder("mistral3", tmp_path)
    change_config(folder, outer, inner)
    with pytest.raises(ss.InputError, match=cause):
        ss.load(folder)
