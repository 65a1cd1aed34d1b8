"""`steered` and adapters, judged by `transformers` and `peft`. `make test-export` runs these."""

import dataclasses
import json
import logging
import shutil

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.torch import steered
from sentspace_jax.torch.settings import end_ids
from tests.helpers import PRETRAINED, change_json, pretrained_folder

pytestmark = [
    pytest.mark.portability,
    # Its newer name is unknown to the oldest transformers that we support.
    pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated"),
]

CHECKPOINTS = sorted(path.name for path in PRETRAINED.iterdir())
# A site, and the vector's size in widths of the model.
SPACES = {
    "block": ("block:1", 1),
    "blocks": ("block:0+2", 2),
    "first": ("first:0-1", 2),
    "projection": ("block:1-2", 0.25),
    "attention": ("block:1-2", 6),
    "first-attention": ("first:1", 2),
    "prefix": ("prefix:2", 2),
    "prefix-attention": ("prefix", 3),
}
START, NEW = 256, 6
PROMPTS = [[START, *range(40, 52)], [START, 7], [START]]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module", params=CHECKPOINTS)
def folder(request, tmp_path_factory):
    return pretrained_folder(request.param, tmp_path_factory.mktemp("checkpoint"))


def load(folder, dtype="float32", **options):
    config = pytest.importorskip("transformers").AutoConfig.from_pretrained(folder)
    from tests.models.make_references import auto_class

    models = auto_class(config)
    return models.from_pretrained(folder, dtype=dtype, **options)


def in_space(draw, folder, kind, scale=0.5):
    site, widths = SPACES[kind]
    plain = ss.load(folder)
    return draw(plain.model, site, scale=scale, dim=int(widths * plain.dim))


def our_logits(space, vector, ids):
    padded = np.pad(ids, (0, 24 - len(ids)))  # one shape, so one compilation
    found = jax.jit(ss.logits)(space.model.network, space.injection, vector.z[0], padded)
    return np.asarray(found)[: len(ids)]


def left_padded(torch):
    longest = max(map(len, PROMPTS))
    mask = torch.tensor([[0] * (longest - len(ids)) + [1] * len(ids) for ids in PROMPTS])
    ids = torch.tensor([[START] * (longest - len(ids)) + ids for ids in PROMPTS])
    return {"input_ids": ids, "attention_mask": mask}


def generate(model, inputs, **options):
    options |= {"max_new_tokens": NEW, "do_sample": False, "eos_token_id": None, "pad_token_id": 0}
    return model.generate(**inputs, **options, return_dict_in_generate=True, output_logits=True)


def assert_steps_are_ours(space, vector, output, atol=2e-4):
    for row, prompt in enumerate(PROMPTS):
        expected = our_logits(space, vector, prompt + output.sequences[row, -NEW:-1].tolist())
        found = [step[row].numpy() for step in output.logits]
        np.testing.assert_allclose(found, expected[-NEW:], atol=atol)


@pytest.mark.parametrize("kind", SPACES)
def test_steered_gives_our_logits(torch, draw, folder, kind):
    model, (space, vector) = load(folder), in_space(draw, folder, kind)
    ids, batch = torch.tensor(PROMPTS[:1]), left_padded(torch)
    expected = our_logits(space, vector, PROMPTS[0])
    with torch.no_grad():
        plain = model(ids).logits
        assert np.abs(plain[0].numpy() - expected).max() > 0.01
        with steered(model, vector):
            embedded = model(inputs_embeds=model.get_input_embeddings()(ids))
            start = model(ids[:, :4], use_cache=True)
            rest = model(ids[:, 4:], past_key_values=start.past_key_values)
            whole = torch.cat([start.logits, rest.logits], 1)
            for found in (model(ids).logits, embedded.logits, whole):
                np.testing.assert_allclose(found[0], expected, atol=2e-4)
            for use_cache in (True, False):
                assert_steps_are_ours(space, vector, generate(model, batch, use_cache=use_cache))
            beams = generate(model, batch, num_beams=3, length_penalty=0.0, output_scores=True)
        assert torch.equal(model(ids).logits, plain)
    scores = beams.sequences_scores.tolist()
    for prompt, ids, score in zip(PROMPTS, beams.sequences, scores, strict=True):
        new = ids[-NEW:].tolist()
        log_probs = jax.nn.log_softmax(our_logits(space, vector, prompt + new[:-1])[-NEW:])
        assert np.asarray(log_probs)[range(NEW), new].sum() == pytest.approx(score, abs=1e-3)


def test_a_prefix_is_not_scaled_with_the_embeddings(torch, draw, tmp_path):
    folder = pretrained_folder("gemma2", tmp_path)
    model, (space, vector) = load(folder), in_space(draw, folder, "prefix")
    # As Gemma 2 was before transformers 5.4: the decoder scales, and not its embedding.
    scale = model.config.hidden_size**0.5
    model.get_input_embeddings().embed_scale.fill_(1)
    model.model.layers[0].register_forward_pre_hook(lambda _, args: (args[0] * scale, *args[1:]))
    with torch.no_grad(), steered(model, vector):
        assert_steps_are_ours(space, vector, generate(model, left_padded(torch)))


@pytest.mark.parametrize("kind", ["first", "prefix"])
@pytest.mark.parametrize("name", ["llama-tied", "gemma3", "mistral3"])
def test_the_mask_alone_says_where_a_text_starts(torch, draw, name, kind, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    model, (space, vector) = load(folder), in_space(draw, folder, kind)
    with torch.no_grad(), steered(model, vector):
        logits = model(**left_padded(torch)).logits
    for found, ids in zip(logits, PROMPTS, strict=True):
        np.testing.assert_allclose(found[-len(ids) :], our_logits(space, vector, ids), atol=2e-4)


@pytest.mark.parametrize("use_cache", [True, False])
def test_a_prefix_takes_the_token_types_of_gemma_3s_processor(torch, draw, use_cache, tmp_path):
    folder, batch = pretrained_folder("gemma3", tmp_path), left_padded(torch)
    model, (space, vector) = load(folder), in_space(draw, folder, "prefix")
    batch["token_type_ids"] = torch.zeros_like(batch["input_ids"])
    with steered(model, vector):
        assert_steps_are_ours(space, vector, generate(model, batch, use_cache=use_cache))


@pytest.mark.parametrize("kind", ["block", "first", "prefix"])
def test_generate_is_steered_after_it_compiled_itself(torch, draw, tiny_llama, kind):
    model, batch = load(tiny_llama), left_padded(torch)
    config = pytest.importorskip("transformers").CompileConfig(backend="eager", mode=None)
    config._compile_all_devices = True  # as on a GPU
    options = {"cache_implementation": "static", "compile_config": config}
    plain = generate(model, batch, **options)
    assert hasattr(model, "_compiled_call")
    space, vector = in_space(draw, tiny_llama, kind)
    with steered(model, vector):
        assert_steps_are_ours(space, vector, generate(model, batch, **options))
    assert torch.equal(torch.cat(generate(model, batch, **options).logits), torch.cat(plain.logits))


@pytest.mark.parametrize("way", ["wrapper", "in place", "forward"])
def test_a_compiled_model_is_steered_and_then_plain_again(torch, draw, tiny_llama, way):
    torch.compiler.reset()
    model, ids = load(tiny_llama).requires_grad_(False), torch.tensor(PROMPTS[:1])
    if way == "wrapper":
        model = torch.compile(model, backend="eager")
    elif way == "in place":
        model.compile(backend="eager")
    else:
        model.forward = torch.compile(model.forward, backend="eager")
    plain = model(ids).logits
    for kind in ("block", "blocks", "prefix"):
        space, vector = in_space(draw, tiny_llama, kind)
        expected = our_logits(space, vector, PROMPTS[0])
        with steered(model, vector):
            np.testing.assert_allclose(model(ids).logits[0], expected, atol=2e-4)
        assert torch.equal(model(ids).logits, plain)


@pytest.mark.parametrize("kind", ["blocks", "first-attention", "prefix"])
@pytest.mark.parametrize("offloaded", [("model.embed_tokens", "lm_head"), ("model.layers",)])
def test_an_offloaded_model_is_steered(torch, draw, tiny_llama, tmp_path, kind, offloaded):
    pytest.importorskip("accelerate")
    parts = "model.embed_tokens", "model.layers", "model.norm", "model.rotary_emb", "lm_head"
    places = {part: "disk" if part in offloaded else "cpu" for part in parts}
    model = load(tiny_llama, device_map=places, offload_folder=tmp_path)
    space, vector = in_space(draw, tiny_llama, kind)
    with steered(model, vector):
        assert_steps_are_ours(space, vector, generate(model, left_padded(torch)))
    assert all(next(model.get_submodule(part).parameters()).is_meta for part in offloaded)


def is_accepted(model, vector):
    try:
        with steered(model, vector):
            return True
    except ValueError as error:
        assert "check_weights=False" in str(error)
        return False


@pytest.mark.parametrize("dtype", ["auto", "float32", "bfloat16", "float16"])
def test_the_same_weights_are_accepted_in_any_dtype(torch, draw, folder, dtype):
    model, (_, vector) = load(folder, dtype), in_space(draw, folder, "block")
    assert is_accepted(model, vector) and is_accepted(torch.nn.DataParallel(model), vector)
    assert is_accepted(model, dataclasses.replace(vector, weights_signature=None))


@pytest.mark.parametrize("has_signature", [True, False])
def test_a_change_to_any_tensor_is_refused(torch, draw, tiny_llama, has_signature):
    model, (_, vector) = load(tiny_llama), in_space(draw, tiny_llama, "block")
    if not has_signature:
        vector = dataclasses.replace(vector, weights_signature=None)
    for name, parameter in model.named_parameters():
        before = parameter.data
        parameter.data = before * 1.01
        assert not is_accepted(model, vector), name
        with steered(model, vector, check_weights=False) as accepted:
            assert accepted is model
        parameter.data = before
    assert is_accepted(model, vector)


@pytest.mark.parametrize("name", ["gemma3", "mistral3"])
def test_only_the_language_model_of_a_multimodal_model_is_checked(draw, name, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    model, (_, vector) = load(folder), in_space(draw, folder, "block")
    for key, parameter in model.named_parameters():
        before = parameter.data
        parameter.data = before * 1.01
        is_text = "language_model" in key or "lm_head" in key
        assert is_accepted(model, vector) != is_text, key
        parameter.data = before


def test_a_file_without_a_signature_needs_the_model_of_its_fit(draw, tiny_llama, tmp_path):
    copy = shutil.copytree(tiny_llama, tmp_path / "copy")
    vector = dataclasses.replace(in_space(draw, tiny_llama, "block")[1], weights_signature=None)
    assert is_accepted(load(copy), dataclasses.replace(vector, model="/moved"))
    assert not is_accepted(load(copy), dataclasses.replace(vector, fingerprint="of an earlier one"))


def test_an_adapter_is_refused_while_it_acts(torch, draw, tiny_llama):
    peft = pytest.importorskip("peft")
    _, vector = in_space(draw, tiny_llama, "block")
    model = peft.get_peft_model(load(tiny_llama), peft.LoraConfig(r=1, target_modules=["v_proj"]))
    assert is_accepted(model, vector)  # an untrained LoRA adds zero
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=1e-3)
    assert not is_accepted(model, vector)
    with model.disable_adapter():
        assert is_accepted(model, vector)
    assert not is_accepted(model.merge_and_unload(), vector)
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=1)
    assert not is_accepted(peft.get_peft_model(load(tiny_llama), config), vector)


TEXTS = ["aaaa", "otter", "no no", "1 + 1", "Hi", "tide", "A b", "xyz"]


def said(torch, model, space, prompt=(START,)):
    """What `generate` says with its defaults, with the token that ends it."""
    ids = torch.tensor([prompt])
    [output] = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=8)
    *text, last = output[len(prompt) :].tolist()
    return space.model.tokenizer.decode(text), last


def test_narrow_vectors_say_their_texts_in_half_precision(torch, sharp, caplog):
    model, space = load(sharp, "bfloat16"), ss.load(sharp, site="block:0-2")
    vectors = space.encode(TEXTS, margin=0.1)
    assert vectors.recovered.all() and (vectors.margin < 1).any()
    for row, text in enumerate(TEXTS):
        with steered(model, vectors[row]):
            assert said(torch, model, space) == (text, START)
    with caplog.at_level(logging.INFO, "sentspace_jax"):
        caplog.clear()
        with steered(model, vectors[0]), steered(load(sharp), vectors[1]):
            assert "refitting" not in caplog.text


def test_a_vector_that_cannot_be_refitted_must_say_its_text(torch, sharp, monkeypatch):
    monkeypatch.setattr("sentspace_jax.export.refitting.HALF_PRECISION_MARGIN", 1e4)
    model, space = load(sharp, "bfloat16"), ss.load(sharp, site="block:0-2")
    vector = space.encode("Hi")
    with steered(model, vector):
        assert said(torch, model, space) == ("Hi", START)
    model.lm_head.register_forward_hook(lambda _, args, logits: logits.round(decimals=-4))
    with pytest.raises(ss.InputError, match='dtype="float32"'), steered(model, vector):
        pass
    with steered(model, vector, as_is=True):
        assert said(torch, model, space) != ("Hi", START)


def test_generate_decodes_as_the_fit_did_within_the_block(torch, sharp):
    model, space = load(sharp, "auto"), ss.load(sharp, site="block:0-2")
    model.generation_config.update(do_sample=True, temperature=50.0, repetition_penalty=9.0)
    model.generation_config.update(
        min_new_tokens=9, suppress_tokens=space.model.tokenizer.encode("a")
    )
    for block in model.train().model.layers:
        block.self_attn.attention_dropout = 0.9
    before = model.generation_config.to_dict()
    vector = space.encode("aaaa", prompts="a", chat=True)
    with steered(model, vector):
        assert said(torch, model, space, vector.framing.prompts[0].ids) == ("aaaa", 258)
    assert model.generation_config.to_dict() == before and model.model.layers[0].training


def test_a_pipeline_does_not_sample_within_the_block(torch, tiny_llama):
    transformers = pytest.importorskip("transformers")
    tokenizer = transformers.TokenizersBackend(tokenizer_file=str(tiny_llama / "tokenizer.json"))
    model, vector = load(tiny_llama), ss.load(tiny_llama, site="block:0-2").encode("Hi", margin=0.1)
    torch.manual_seed(0)
    with steered(model, vector):
        pipeline = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
        answers = pipeline(["<|endoftext|>"] * 4, return_full_text=False, max_new_tokens=8)
    assert [answer["generated_text"] for [answer] in answers] == ["Hi"] * 4


@pytest.mark.parametrize("end_id", [START, None])
def test_generate_stops_at_an_end_id_that_only_the_models_config_names(
    torch, sharp, tmp_path, end_id
):
    folder = shutil.copytree(sharp, tmp_path / "tuned")
    change_json(folder / "config.json", eos_token_id=258)
    change_json(folder / "generation_config.json", eos_token_id=end_id)
    model, space = load(folder, "auto"), ss.load(folder, site="block:0-2")
    with steered(model, space.encode("Hi", margin=0.1)):
        assert said(torch, model, space) == ("Hi", 258)


@pytest.mark.parametrize("name", ["olmo2", "mistral3"])
def test_the_manuals_example_needs_no_bos_token_id(torch, name, tmp_path):
    folder = pretrained_folder(name, tmp_path)
    for file in "config.json", "generation_config.json":
        change_json(folder / file, bos_token_id=None)
    space, model = ss.load(folder, site="block:0-2"), load(folder)
    vector = space.encode("H", margin=0.01)
    assert vector.recovered.all()
    with steered(model, vector, as_is=True):
        assert said(torch, model, space, [vector.fitting["start_id"]]) == ("H", START)


@pytest.mark.parametrize(("outer", "expected"), [({}, [START]), ({"eos_token_id": [1, 9]}, [1, 9])])
def test_a_multimodal_model_ends_where_its_fit_did(draw, outer, expected, tmp_path):
    folder = pretrained_folder("gemma3", tmp_path)
    (folder / "generation_config.json").unlink()
    change_json(folder / "config.json", **outer)
    model, (space, vector) = load(folder), in_space(draw, folder, "block")
    assert end_ids(model, vector) == expected == [*space.model.tokenizer.end_ids]


def test_the_printed_program_says_the_adapters_text(export, tmp_path, capsys):
    pytest.importorskip("peft")
    folder = pretrained_folder("gpt2", tmp_path)
    (folder / "generation_config.json").write_text(json.dumps({"repetition_penalty": 9.0}))
    vector = ss.load(folder, site="prefix:4").encode("Hello.")
    status, printed = export(vector, "peft")
    assert status == 0 and vector.recovered.all()
    exec(printed[printed.index("import peft") :], {})
    assert capsys.readouterr().out == "Hello.\n"


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
@pytest.mark.parametrize("name", ["gemma3", "mistral3"])
def test_the_printed_program_loads_a_multimodal_model(export, draw, name, tmp_path):
    pytest.importorskip("peft")
    folder = pretrained_folder(name, tmp_path)
    change_json(folder / "config.json", dtype="float32")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "TokenizersBackend"}')
    space, vector = in_space(draw, folder, "prefix")
    status, printed = export(vector, "peft")
    assert status == 0
    program = {}
    exec(printed[printed.index("import peft") :], program)
    ids = program["output"].tolist()
    assert ids[1:] == our_logits(space, vector, ids[:-1]).argmax(axis=1).tolist()


def test_a_prefix_needs_a_start_token_in_the_vocabulary(draw, tiny_llama):
    model, (_, vector) = load(tiny_llama), in_space(draw, tiny_llama, "prefix")
    vector = dataclasses.replace(vector, fitting={})
    model.config.bos_token_id = model.generation_config.bos_token_id = 50256
    with steered(model, dataclasses.replace(vector, fitting={"start_id": 256})) as accepted:
        assert accepted is model
    with pytest.raises(ss.InputError, match="set its bos_token_id"), steered(model, vector):
        pass


@pytest.mark.parametrize("kind", SPACES)
def test_bfloat16_is_close(torch, draw, tiny_llama, kind):
    model, (space, vector) = load(tiny_llama, "bfloat16"), in_space(draw, tiny_llama, kind, 4.0)
    ids, expected = torch.tensor(PROMPTS[:1]), our_logits(space, vector, PROMPTS[0])
    with torch.no_grad():
        plain = model(ids).logits[0].float().numpy()
        with steered(model, vector):
            found = model(ids).logits[0].float().numpy()
    assert np.abs(found - expected).mean() < 0.15 * np.abs(plain - expected).mean()


@pytest.mark.parametrize("kind", ["first", "prefix"])
def test_an_error_leaves_no_hook(draw, tiny_llama, kind):
    model, (_, vector) = load(tiny_llama), in_space(draw, tiny_llama, kind)
    with pytest.raises(KeyError), steered(model, vector):
        raise KeyError
    assert not any(one._forward_pre_hooks or one._forward_hooks for one in model.modules())
    assert "generate" not in vars(model)


@pytest.mark.parametrize("kind", ["blocks", "projection", "attention"])
@pytest.mark.parametrize("change", [{"hidden_size": 40}, {"num_hidden_layers": 1}])
def test_a_model_of_another_shape_is_refused(draw, tiny_llama, kind, change):
    transformers = pytest.importorskip("transformers")
    config = transformers.AutoConfig.from_pretrained(tiny_llama, **change)
    other = transformers.AutoModelForCausalLM.from_config(config)
    _, vector = in_space(draw, tiny_llama, kind)
    with pytest.raises(ss.InputError, match="does not suit"), steered(other, vector):
        pass
    with pytest.raises(ss.InputError, match="not a str"), steered("gpt2", vector):
        pass


@pytest.mark.filterwarnings("ignore:Position ids are not supported")
def test_peft_loads_an_adapter_and_gives_our_logits(torch, draw, folder, tmp_path):
    peft = pytest.importorskip("peft")
    space, vector = in_space(draw, folder, "prefix")
    ss.export_vectors(vector, tmp_path / "adapter", format="peft")
    # The default attention leaves out Gemma 2's cap on its scores.
    base = load(folder, attn_implementation="eager")
    model = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    ids = torch.tensor(PROMPTS[:1])
    output = generate(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    expected = our_logits(space, vector, output.sequences[0, :-1].tolist())[-NEW:]
    np.testing.assert_allclose(torch.cat(output.logits), expected, atol=2e-4)
