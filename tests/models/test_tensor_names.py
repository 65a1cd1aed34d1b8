"""Checkpoints that were saved from within a wrapper, such as that of `torch.compile`."""

import re

import pytest
from hypothesis import given, strategies as st
from safetensors import safe_open

import sentspace_jax as ss
from sentspace_jax.models.transformer.families import FAMILIES
from sentspace_jax.models.transformer.tensor_names import own_names
from tests.helpers import PRETRAINED, pretrained_folder
from tests.models.test_pretrained_files import assert_same_model, rewrite_weights

CHECKPOINTS = {"gpt2": "gpt2", "neox": "gpt_neox", "mistral": "mistral", "mistral3": "mistral"}
WRAPPERS = "_orig_mod.", "module.", "model.", "_forward_module.", "base_model.", "pretrained_model."
INNER = "", "_orig_mod.", "_fsdp_wrapped_module._checkpoint_wrapped_module."


@given(
    st.sampled_from(sorted(CHECKPOINTS)),
    st.lists(st.sampled_from(WRAPPERS), max_size=3).map("".join),
    st.sampled_from(INNER),
)
def test_no_wrapper_changes_which_tensors_are_read(name, outer, inner):
    def wrapped(name):
        return outer + re.sub(r"(\.\d+\.)", rf"\g<1>{inner}", name)

    with safe_open(PRETRAINED / name / "model.safetensors", "np") as file:
        stored = [*file.keys(), "v_head.summary.weight"]
    family = FAMILIES[CHECKPOINTS[name]]
    expected = {own: wrapped(one) for own, one in own_names(stored, family, name).items()}
    assert own_names([*map(wrapped, stored)], family, name) == expected


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("gpt2", "^", "_orig_mod."),
        ("gpt2", r"^transformer\.", "module."),
        ("neox", "^", "module._orig_mod."),
        ("mistral", r"^model\.", "model._orig_mod."),
        # `safetensors.torch.save_model` keeps one name of a tied weight.
        ("llama-tied", r"^model\.embed_tokens|^(model)", r"module.\1"),
    ],
)
def test_a_wrapped_checkpoint_is_the_same_model(name, pattern, replacement, tmp_path):
    def renamed(name):
        return re.sub(pattern, replacement, name).replace("module..", "module.lm_head.")

    folder = pretrained_folder(name, tmp_path)
    before = ss.load(folder).model
    rewrite_weights(folder, lambda all: {renamed(name): all[name] for name in all})
    after = ss.load(folder).model
    assert_same_model(after, before)
    assert after.weights_signature == before.weights_signature


@pytest.mark.parametrize("other", ["teacher.", "_orig_mod."])
def test_the_model_with_the_usual_names_is_preferred(other, tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    before = ss.load(folder).model
    rewrite_weights(folder, lambda all: all | {other + name: 2 * all[name] for name in all})
    assert_same_model(ss.load(folder).model, before)


def test_two_wrapped_models_are_refused(tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    rewrite_weights(
        folder, lambda all: {role + name: all[name] for name in all for role in ("ema.", "module.")}
    )
    with pytest.raises(ss.InputError, match=r"several models, under 'ema\.transformer\.' and"):
        ss.load(folder)


def test_a_wrapped_tensor_within_the_model_is_never_passed_over(tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    rewrite_weights(folder, lambda all: all | {"lm_head.bias": all["transformer.ln_f.bias"] + 0})
    rewrite_weights(folder, lambda all: {f"module.{name}": all[name] for name in all})
    with pytest.raises(ss.InputError, match=r"lm_head\.bias, which its config has no place"):
        ss.load(folder)
