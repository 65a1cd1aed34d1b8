"""Configs as published checkpoints spell them, against those that `transformers` 5 saves."""

import json

import pytest

import sentspace_jax as ss
from sentspace_jax.models.transformer.activations import ACTIVATIONS
from sentspace_jax.models.transformer.architecture import ACTIVATION_NAMES, NO_WINDOW
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import FAMILIES
from sentspace_jax.models.transformer.settings import read_architecture
from tests.helpers import PRETRAINED, change_json, pretrained_folder

ABSENT = object()
OLDER = {"layer_types": ABSENT, "rope_parameters": ABSENT}
YARN = {"type": "yarn", "factor": 2, "original_max_position_embeddings": 40, "beta_fast": 4}
GROWING = json.loads((PRETRAINED / "ministral3/config.json").read_text())["rope_parameters"]
# Each says what the checkpoint of that name does.
RESPELLED = [
    ("mistral", OLDER | {"rope_theta": 100, "rope_scaling": None}),
    ("qwen2", OLDER | {"rope_theta": 100}),
    ("qwen3", OLDER | {"rope_theta": 50, "rope_scaling": YARN}),
    ("gemma2", OLDER | {"tie_word_embeddings": ABSENT, "hidden_act": "relu"}),
    (
        "gemma3_text",
        OLDER
        | {"rope_theta": 900, "rope_local_base_freq": 20, "sliding_window_pattern": 2}
        | {"rope_scaling": {"rope_type": "linear", "factor": 2}, "attn_logit_softcapping": 1.0},
    ),
    (
        "phi3",
        OLDER
        | {"rope_theta": 100, "partial_rotary_factor": 0.5, "auto_map": {"AutoConfig": "a.B"}}
        | {"rope_scaling": {"type": "su", "short_factor": [1.7], "long_factor": [9.0]}},
    ),
    ("olmo2", OLDER | {"rms_norm_eps": ABSENT}),
    ("smollm3", OLDER | {"no_rope_layers": ABSENT, "tie_word_embeddings": ABSENT}),
    ("ministral", {"model_type": "mistral", "rope_parameters": ABSENT, "rope_theta": 100}),
    ("granite", OLDER | {"rope_theta": 10_000, "rope_scaling": None, "embedding_multiplier": 3}),
]
# Each block's window, where 0 is none.
WINDOWS = [
    ("mistral", {"sliding_window": None}, [0, 0, 0]),
    ("mistral", {"sliding_window": ABSENT, "max_position_embeddings": 5000}, [4096] * 3),
    ("mistral", {"layer_types": ["sliding_attention", *["full_attention"] * 2]}, [5, 0, 0]),
    ("qwen2", {"layer_types": None, "use_sliding_window": False}, [0, 0, 0]),
    ("qwen2", {"layer_types": None, "sliding_window": None}, [0, 0, 0]),
    ("qwen3", {"layer_types": None, "max_window_layers": 2}, [0, 0, 5]),
    ("gemma3_text", {"layer_types": None, "sliding_window_pattern": ABSENT}, [5, 5, 5]),
    ("phi3", {"sliding_window": 262_144}, [0, 0, 0]),
    ("smollm3", {"layer_types": None, "no_rope_layers": [0, 1, 1]}, [5, 0, 0]),
    ("ministral", {"layer_types": ABSENT}, [5, 5, 5]),
    ("ministral3", {"sliding_window": 5}, [5, 5, 5]),
    ("olmo3", {"layer_types": ABSENT}, [5, 5, 5]),
]


def changed(name, changes):
    values = json.loads((PRETRAINED / name / "config.json").read_text()) | changes
    return {key: value for key, value in values.items() if value is not ABSENT}


def architecture(name, **changes):
    values = changed(name, changes)
    return read_architecture(Config(values, name), FAMILIES[values["model_type"]])


@pytest.mark.parametrize(("name", "changes"), RESPELLED)
def test_an_older_spelling_gives_the_same_model(name, changes):
    assert architecture(name, **changes) == architecture(name)


@pytest.mark.parametrize(("name", "changes", "windows"), WINDOWS)
def test_each_block_gets_its_window(name, changes, windows):
    sizes = architecture(name, **changes)
    kinds = [sizes.layer_types[index] for index in sizes.layer_pattern or [0] * 3]
    assert [kind.window for kind in kinds] == [window or NO_WINDOW for window in windows]


@pytest.mark.parametrize(("value", "caps"), [(None, (None, None)), (ABSENT, (50, 30))])
def test_a_null_cap_is_not_an_absent_one(value, caps):
    sizes = architecture("gemma2", attn_logit_softcapping=value, final_logit_softcapping=value)
    assert (sizes.score_cap, sizes.logit_cap) == caps


def test_olmo_3_scales_the_rotations_of_only_its_blocks_without_a_window():
    older = OLDER | {"rope_theta": 500_000, "num_hidden_layers": 8}
    plain = architecture("olmo3", **older)
    scaled = architecture("olmo3", **older, rope_scaling=YARN)
    assert scaled.layer_pattern == (0, 0, 0, 1) * 2
    assert scaled.layer_types[0] == plain.layer_types[0]
    assert scaled.layer_types[1].amplitude > plain.layer_types[1].amplitude


def test_longrope_keeps_to_the_original_context():
    assert architecture("phi3").positions == 40


def test_an_absent_start_id_is_that_of_the_family(tmp_path):
    folder = pretrained_folder("gemma2", tmp_path)
    (folder / "generation_config.json").unlink()
    (folder / "config.json").write_text(json.dumps(changed("gemma2", {"bos_token_id": ABSENT})))
    assert ss.load(folder).model.tokenizer.start_id == 2


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gemma2", {"sliding_window": 6}),
        ("gemma2", {"layer_types": ["sliding_attention", *["full_attention"] * 2]}),
        ("gemma2", {"attn_logit_softcapping": 3}),
        ("gemma2", {"final_logit_softcapping": None}),
        ("gemma2", {"query_pre_attn_scalar": 4}),
        ("qwen3", {"rope_scaling": YARN | {"rope_theta": 50, "attention_factor": 2}}),
        ("smollm3", {"no_rope_layers": [1, 1, 1]}),
        *[
            ("granite", {f"{part}_multiplier": 2})
            for part in ("embedding", "residual", "attention")
        ],
        ("granite", {"logits_scaling": 2}),
        ("ministral3", {"rope_parameters": GROWING | {"llama_4_scaling_beta": 0.5}}),
    ],
)
def test_a_setting_that_changes_the_logits_changes_the_fingerprint(name, changes, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    before = ss.load(folder).model.fingerprint
    change_json(folder / "config.json", **changes)
    assert ss.load(folder).model.fingerprint != before


def test_the_activations_that_a_config_may_name_are_those_that_exist():
    assert {*ACTIVATION_NAMES} == {*ACTIVATIONS}
