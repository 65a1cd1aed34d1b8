"""Variations on the tiny checkpoints, against `transformers` itself. They need no download."""

import json

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.models.transformer.activations import ACTIVATIONS
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import FAMILIES
from sentspace_jax.models.transformer.settings import read_architecture
from tests.helpers import pretrained_folder
from tests.models import test_multimodal as multimodal
from tests.models.test_configs import ABSENT, GROWING, OLDER, RESPELLED, WINDOWS, YARN, changed
from tests.models.test_pretrained_files import rewrite_weights
from tests.models.test_transformer import forced_and_cached

pytestmark = pytest.mark.pretrained

INPUTS = np.random.RandomState(0).randint(260, size=40)
CAPS = "attn_logit_softcapping", "final_logit_softcapping"
LONGROPE = {"type": "longrope", "short_factor": [1.2, 0.1], "long_factor": [5.0, 9.0]}
OLMO3 = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 10}
VARIATIONS = [
    *RESPELLED,
    *[(name, changes) for name, changes, _ in WINDOWS],
    *[("gemma2", dict.fromkeys(CAPS, value)) for value in (None, ABSENT)],
    ("gemma3_text", OLDER | {"final_logit_softcapping": 3.0, "query_pre_attn_scalar": ABSENT}),
    ("qwen2", OLDER | {"rope_scaling": {"type": "yarn", "factor": 4.0}}),
    ("qwen2", OLDER | {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}}),
    ("smollm3", OLDER | {"rope_scaling": YARN | {"truncate": False, "attention_factor": 1.5}}),
    ("llama-tied", OLDER | {"rope_scaling": YARN, "original_max_position_embeddings": 20}),
    ("phi3", OLDER | {"rope_scaling": LONGROPE, "partial_rotary_factor": ABSENT}),
    ("llama-tied", {"hidden_act": "swish"}),
    ("olmo3", {"rope_parameters": ABSENT, "rope_theta": 500_000, "rope_scaling": OLMO3}),
    ("ministral3", {"rope_parameters": ABSENT}),
    ("granite", {"attention_multiplier": ABSENT, "residual_multiplier": ABSENT}),
]


@pytest.fixture(scope="module")
def torch():
    pytest.importorskip("transformers")
    return pytest.importorskip("torch")


def assert_same_logits(torch, folder):
    from tests.models.make_references import load

    reference, space = load(folder), ss.load(folder)
    with torch.no_grad():
        expected = reference(torch.tensor(INPUTS[None])).logits[0].numpy()
        embedded = reference.get_input_embeddings()(torch.tensor(INPUTS)).numpy()
    network, z = space.model.network, np.zeros(space.dim, np.float32)
    found = forced_and_cached(network, space.injection, z, INPUTS)
    np.testing.assert_allclose(found, [expected] * 2, atol=1e-4)
    np.testing.assert_allclose(network.embed_tokens(INPUTS), embedded, rtol=1e-6)


@pytest.mark.parametrize(("name", "changes"), VARIATIONS)
def test_a_config_means_what_it_does_to_transformers(torch, name, changes, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    (folder / "config.json").write_text(json.dumps(changed(name, changes)))
    assert_same_logits(torch, folder)


@pytest.mark.parametrize(
    ("name", "outer", "inner"),
    [
        *[(name, *changes) for name, changes in multimodal.PUBLISHED.items()],
        ("gemma3", {}, {"final_logit_softcapping": 2.0}),
        ("mistral3", {}, {"model_type": "ministral3", "rope_parameters": GROWING}),
        ("mistral3", {}, {"model_type": ABSENT}),
    ],
)
@pytest.mark.parametrize("is_newer", [False, True])
def test_a_text_config_means_what_it_does_to_transformers(
    torch, name, outer, inner, is_newer, tmp_path
):
    folder = pretrained_folder(name, tmp_path)
    multimodal.change_config(folder, outer, inner)
    if is_newer:
        multimodal.move_tensors(folder, *multimodal.LAYOUTS["newer"])
    assert_same_logits(torch, folder)


@pytest.mark.parametrize("is_text_tied", [False, True])
def test_an_absent_readout_is_tied_as_in_transformers(torch, is_text_tied, tmp_path):
    folder = pretrained_folder("mistral3", tmp_path)
    multimodal.change_config(folder, {multimodal.TIED: ABSENT}, {multimodal.TIED: is_text_tied})
    multimodal.drop_readout(folder)
    assert_same_logits(torch, folder)


def test_an_only_head_beside_other_heads_loads_as_in_transformers(torch, tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    extra = {"multiple_choice_head.summary.weight": np.ones((1, 32), np.float32)}
    rewrite_weights(
        folder, lambda all: {k.replace("transformer.wte", "lm_head"): all[k] for k in all} | extra
    )
    assert_same_logits(torch, folder)


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].defaults])
def test_an_empty_config_has_the_defaults_of_transformers(torch, name):
    from transformers import AutoConfig

    saved, family = AutoConfig.for_model(name).to_dict(), FAMILIES[name]
    empty, full = (read_architecture(Config(values, name), family) for values in ({}, saved))
    assert empty == full
    assert all(family.defaults.get(key) == saved[key] for key in ("bos_token_id", "eos_token_id"))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_that_of_transformers(torch, name):
    from transformers.activations import ACT2FN

    inputs = np.linspace(-12, 12, 97, dtype=np.float32)
    expected = ACT2FN[name](torch.tensor(inputs)).numpy()
    np.testing.assert_allclose(ACTIVATIONS[name](inputs), expected, atol=1e-5)
