"""`steered` and adapters, judged by `transformers` and `peft`. `make test-export` runs these."""

import dataclasses

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.torch import steered
from tests.helpers import PRETRAINED, pretrained_folder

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


def load(folder, dtype="float32"):
    models = pytest.importorskip("transformers").AutoModelForCausalLM
    # The default attention leaves out Gemma 2's cap on its scores.
    return models.from_pretrained(folder, dtype=dtype, attn_implementation="eager")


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
def test_the_mask_alone_says_where_a_text_starts(torch, draw, tiny_llama, kind):
    model, (space, vector) = load(tiny_llama), in_space(draw, tiny_llama, kind)
    with torch.no_grad(), steered(model, vector):
        logits = model(**left_padded(torch)).logits
    for found, ids in zip(logits, PROMPTS, strict=True):
        np.testing.assert_allclose(found[-len(ids) :], our_logits(space, vector, ids), atol=2e-4)


def test_a_static_cache_works_except_under_a_prefix(torch, draw, tiny_llama):
    model, batch = load(tiny_llama), left_padded(torch)
    space, vector = in_space(draw, tiny_llama, "first")
    with steered(model, vector):
        assert_steps_are_ours(space, vector, generate(model, batch, cache_implementation="static"))
    _, vector = in_space(draw, tiny_llama, "prefix")
    with pytest.raises(ss.InputError, match="dynamic cache"), steered(model, vector):
        generate(model, batch, cache_implementation="static")


def test_a_prefix_needs_a_start_token_in_the_vocabulary(draw, tiny_llama):
    model, (_, vector) = load(tiny_llama), in_space(draw, tiny_llama, "prefix")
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


@pytest.mark.parametrize(
    ("dtype", "margin", "warns"),
    [("bfloat16", 0.1, True), ("float16", 1, True), ("bfloat16", 2, False), ("float32", 0, False)],
)
def test_a_narrow_margin_in_half_precision_gets_a_warning(
    draw, tiny_llama, caplog, dtype, margin, warns
):
    model, (_, vector) = load(tiny_llama, dtype), in_space(draw, tiny_llama, "block")
    with steered(model, dataclasses.replace(vector, margin=np.float32([margin]))):
        assert ('dtype="float32"' in caplog.text) == warns


@pytest.mark.parametrize("kind", ["first", "prefix"])
def test_an_error_leaves_no_hook(draw, tiny_llama, kind):
    model, (_, vector) = load(tiny_llama), in_space(draw, tiny_llama, kind)
    with pytest.raises(KeyError), steered(model, vector):
        raise KeyError
    assert not any(one._forward_pre_hooks or one._forward_hooks for one in model.modules())


@pytest.mark.parametrize("kind", ["blocks", "projection", "attention"])
@pytest.mark.parametrize("change", [{"hidden_size": 40}, {"num_hidden_layers": 2}])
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
    model = peft.PeftModel.from_pretrained(load(folder), tmp_path / "adapter")
    ids = torch.tensor(PROMPTS[:1])
    output = generate(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    expected = our_logits(space, vector, output.sequences[0, :-1].tolist())[-NEW:]
    np.testing.assert_allclose(torch.cat(output.logits), expected, atol=2e-4)
