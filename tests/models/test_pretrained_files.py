import json
import shutil
import sys

import jax
import numpy as np
import pytest
from hypothesis import example, given, strategies as st
from safetensors.numpy import load_file, save_file

import sentspace_jax as ss
from sentspace_jax.text.tokenizer import PretrainedTokenizer
from tests.helpers import AWKWARD_TEXTS, assert_trees_close, change_json, pretrained_folder


def rewrite_weights(folder, change):
    path = folder / "model.safetensors"
    save_file(change({name: one.copy() for name, one in load_file(path).items()}), path)


def assert_same_model(first, second):
    assert first.fingerprint == second.fingerprint
    assert jax.tree.structure(first.network) == jax.tree.structure(second.network)
    assert_trees_close(first.network, second.network)


def test_gpt2_loads_without_its_prefix_and_with_mask_buffers(tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    before = ss.load(folder).model
    buffers = {"h.0.attn.bias": np.ones((1, 1, 4, 4), bool), "h.1.attn.masked_bias": np.zeros(1)}
    rewrite_weights(
        folder, lambda all: {name[len("transformer.") :]: all[name] for name in all} | buffers
    )
    assert_same_model(ss.load(folder).model, before)
    assert "torch" not in sys.modules


@pytest.mark.parametrize(
    ("name", "older"),
    [("llama-tied", {"rope_theta": 100}), ("neox", {"rotary_emb_base": 100, "rotary_pct": 0.5})],
)
def test_the_rotary_base_may_stand_at_the_top_level(name, older, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    before = ss.load(folder).model
    change_json(folder / "config.json", rope_parameters=None)
    assert ss.load(folder).model.fingerprint != before.fingerprint
    change_json(folder / "config.json", **older)
    assert_same_model(ss.load(folder).model, before)


def test_the_fingerprint_that_saved_vectors_hold_stays_the_same(tiny_llama):
    assert ss.load(tiny_llama, site="prefix").model.fingerprint[:16] == "0c1ceacbeed1e1a3"


@pytest.mark.parametrize(
    ("name", "changes", "cause"),
    [
        ("gpt2", {"model_type": "t5"}, "model_type must be one of gpt2, .*, not 't5'"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"auto_map": {"AutoModel": "code.Model"}}, "auto_map"),
        ("gpt2", {"activation_function": "prelu"}, "not 'prelu'"),
        ("gpt2", {"n_head": 5}, "n_head is 5"),
        ("gpt2", {"n_layer": 4}, r"lacks the tensor h\.3\."),
        ("gpt2", {"n_layer": 2}, r"has the tensor h\.2\."),
        ("gpt2", {"n_inner": 64}, r"h\.0\.mlp\.c_fc\.weight has shape \(32, 48\)"),
        ("gpt2", {"n_embd": 1 << 22}, "does not fit in memory"),
        ("gpt2", {"eos_token_id": "256"}, "eos_token_id.*got `str`"),
        ("llama-tied", {"tie_word_embeddings": False}, r"lacks the tensor lm_head\.weight"),
        ("neox", {"tie_word_embeddings": True}, r"embed_out\.weight is not embed_in"),
        ("llama-tied", {"rope_scaling": {"type": "su"}}, "not 'su'"),
        ("phi3", {"rope_scaling": {"type": "su", "short_factor": [1] * 3}}, "short_factor has 3"),
        ("qwen2", {"partial_rotary_factor": 0.5}, "partial_rotary_factor = 0.5"),
        ("qwen2", {"rope_parameters": {"full_attention": {}}}, "full_attention = {}"),
        ("qwen2", {"use_sliding_window": False}, "no sliding_window is in use"),
        ("qwen3", {"layer_types": ["full_attention"]}, "layer_types has 1 entries, expected 3"),
        ("qwen3", {"layer_types": ["linear_attention"] * 3}, "layer_types.*'linear_attention'"),
        ("qwen3", {"per_layer_config": {"1": {"head_dim": 4}}}, "per_layer_config"),
        ("smollm3", {"no_rope_layers": [1]}, "no_rope_layers has fewer than 3"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("qwen3", {"model_type": "smollm3"}, r"has the tensor layers\.0\.self_attn\.k_norm"),
        ("mistral", {"num_hidden_layers": 2}, r"has the tensor layers\.2\."),
        ("llama-tied", {"rope_parameters": {"rope_type": "dynamic"}}, "not 'dynamic'"),
        ("neox", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("neox", {"hidden_size": "32"}, "hidden_size.*Expected `int`, got `str`"),
        ("neox", {"hidden_size": None}, "hidden_size.*got `null`"),
        ("neox", {"layer_norm_eps": float("nan")}, "layer_norm_eps.*> 0"),
        ("olmo3", {"rope_parameters": {"rope_theta": 5e5}}, "disagree on whether its rope_param"),
        ("olmo3", {"rope_parameters": None, "rope_theta": 100}, "whether its rope_theta holds"),
        ("ministral3", {"rope_parameters": {"rope_theta": 100}}, "llama_4_scaling_beta"),
        ("granite", {"logits_scaling": 0}, "logits_scaling.*> 0"),
        ("llama-tied", {"num_key_value_heads": 3}, "num_key_value_heads is 3"),
    ],
)
def test_an_unsupported_or_wrong_setting_is_named(name, changes, cause, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    change_json(folder / "config.json", **changes)
    with pytest.raises(ss.InputError, match=cause):
        ss.load(folder)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model-00002-of-00002.safetensors", None, "has no model-00002"),
        ("model-00002-of-00002.safetensors", b"\x10", "model-00002.* is damaged"),
        ("model.safetensors.index.json", None, "pickled weights are never loaded"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "../b.safetensors"}}', "beside"),
        ("model.safetensors.index.json", b'{"weight_map": {"a": "*.safetensors"}}', "beside"),
        ("tokenizer.json", None, r"has no tokenizer\.json"),
        ("tokenizer.json", b"{}", "is not a tokenizer"),
    ],
)
def test_a_missing_or_damaged_file_is_named(file, content, cause, tmp_path):
    folder = pretrained_folder("llama-shards", tmp_path)
    (folder / file).unlink()
    if content:
        (folder / file).write_bytes(content)
    with pytest.raises(ss.InputError, match=cause):
        ss.load(folder)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        *[("gpt2", file) for file in ("config.json", "generation_config.json", "tokenizer.json")],
        ("gpt2", "model.safetensors"),
        ("llama-shards", "model.safetensors.index.json"),
        ("llama-shards", "model-00002-of-00002.safetensors"),
        *[("lstm", file) for file in ("config.json", "model.safetensors", "tokenizer.model")],
    ],
)
def test_a_git_lfs_pointer_is_named(name, file, tiny_folders, tmp_path):
    if name == "lstm":
        folder = shutil.copytree(tiny_folders[0], tmp_path / name)
    else:
        folder = pretrained_folder(name, tmp_path)
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'ab' * 32}\nsize 1024\n"
    (folder / "pytorch_model.bin").write_text(pointer)
    ss.load(folder)  # which never reads that one
    (folder / file).write_text(pointer)
    with pytest.raises(ss.InputError, match=f"{file} is a Git LFS pointer"):
        ss.load(folder)


def test_heads_for_other_tasks_are_passed_over(tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    before = ss.load(folder).model
    heads = "multiple_choice_head.summary.weight", "v_head.summary.bias", "score.weight"
    rewrite_weights(folder, lambda all: all | {name: np.ones(3) for name in heads})
    assert_same_model(ss.load(folder).model, before)


@pytest.mark.parametrize("extra", ["transformer.adapter.weight", "h.0.extra.bias", "lm_head.bias"])
def test_a_tensor_within_the_model_is_never_passed_over(extra, tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    rewrite_weights(folder, lambda all: all | {extra: np.ones(3)})
    with pytest.raises(ss.InputError, match="has no place for"):
        ss.load(folder)


@pytest.mark.parametrize(
    ("name", "embedding"), [("gpt2", "transformer.wte"), ("llama-tied", "model.embed_tokens")]
)
def test_tied_weights_may_be_stored_only_as_the_head(name, embedding, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    before = ss.load(folder).model
    rewrite_weights(folder, lambda all: {k.replace(embedding, "lm_head"): all[k] for k in all})
    assert_same_model(ss.load(folder).model, before)


@pytest.mark.parametrize(
    ("ids", "generation", "tokenizer", "expected"),
    [
        ((50256, 50256), (50256, 50256), None, (256, (256,))),
        ((-1, [9, 260, 7]), (None, None), None, (9, (9, 7))),
        ((260, 260), (3, 4), {"bos_token": "#"}, (3, (4,))),
        ((260, 260), (None, None), {"bos_token": "#", "eos_token": {"content": "$"}}, (2, (3,))),
        ((None, 7), (None, None), {"bos_token": "#"}, (7, (7,))),
    ],
)
def test_ids_past_the_vocabulary_give_way(ids, generation, tokenizer, expected, tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    for file, (start, end) in {"config.json": ids, "generation_config.json": generation}.items():
        change_json(folder / file, bos_token_id=start, eos_token_id=end)
    if tokenizer:
        (folder / "tokenizer_config.json").write_text(json.dumps(tokenizer))
    model = ss.load(folder).model
    assert (model.tokenizer.start_id, model.tokenizer.end_ids) == expected
    assert model.network.start_id == expected[0]


def test_a_model_with_no_end_token_is_refused(tmp_path):
    folder = pretrained_folder("gpt2", tmp_path)
    (folder / "generation_config.json").unlink()
    change_json(folder / "config.json", eos_token_id=260)
    change_json(folder / "tokenizer.json", added_tokens=[])
    with pytest.raises(ss.InputError, match="no eos_token_id below 260"):
        ss.load(folder)


def test_every_text_comes_back_through_the_tokenizer(tiny_llama):
    tokenizer = PretrainedTokenizer(tiny_llama / "tokenizer.json", start_id=256, end_ids=(256,))

    @given(st.text() | st.sampled_from(AWKWARD_TEXTS))
    @example("<|endoftext|> e\u0301")
    def comes_back(text):
        ids = tokenizer.encode(text)
        assert tokenizer.decode(ids) == text and set(ids) <= set(tokenizer.learned_ids())

    comes_back()
    assert tokenizer.decode([259]) == ""
