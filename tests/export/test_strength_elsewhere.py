"""Scaled, summed and learned vectors, judged by PyTorch. `make test-export` runs these."""

import logging

import pytest

import sentspace_jax as ss
from sentspace_jax.torch import steered
from tests.export.test_other_vectors_elsewhere import IDS, load, log_prob
from tests.helpers import change_json, chat_folder
from tests.steering_vectors import learned

pytestmark = pytest.mark.portability


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("strength", [1, -0.5, 0])
def test_steered_adds_a_sum_at_a_strength(torch, tiny_llama, caplog, strength):
    terms = [learned(ss.load(tiny_llama, site=site), seed=site) for site in (1, 2)]
    total = sum(terms)
    scores = ss.load_for(total).score([IDS[1:]], total, strength=strength, end=False)
    wanted = pytest.approx(scores.log_prob[0], abs=1e-3)
    model = load(tiny_llama)
    with caplog.at_level(logging.INFO, "sentspace_jax"), steered(model, total, strength=strength):
        assert log_prob(torch, model) == wanted
    assert not caplog.messages
    with steered(model, strength * terms[0]), steered(model, strength * terms[1]):
        assert log_prob(torch, model) == wanted


def test_steered_does_not_refit_a_scaled_vector(torch, tiny_llama, caplog):
    vector = ss.load(tiny_llama).encode(["ab"], margin=0.1)
    model = load(tiny_llama).bfloat16()
    with caplog.at_level(logging.INFO, "sentspace_jax"), steered(model, vector, strength=0.9):
        assert vector.recovered.all() and not caplog.messages


def test_an_input_without_the_start_token_is_warned_of_once(torch, tiny_llama, caplog):
    model = load(tiny_llama)
    mask = torch.tensor([[0, 1, 1], [1, 1, 1]])
    with steered(model, learned(ss.load(tiny_llama))):
        for first, warnings in ((256, 0), (40, 1), (40, 1)):
            ids = torch.tensor([[256, first, 41], [256, 40, 41]])
            model.generate(ids, attention_mask=mask, max_new_tokens=3)
            assert caplog.text.count("lacks the start token (id 256)") == warnings


def test_a_vector_that_was_learned_both_ways_needs_no_start_token(torch, tiny_llama, caplog):
    model = load(tiny_llama)
    vector = ss.learn(tiny_llama, ["y"] * 5, prompts=list("abcde"), steps=2)
    with steered(model, vector, strength=0.9):
        model.generate(torch.tensor([[40, 41]]), max_new_tokens=3)
    assert "lacks the start token" not in caplog.text


@pytest.mark.parametrize("chat", [False, True])
def test_the_peft_program_for_a_style_reads_the_prompt_as_we_do(torch, tmp_path, export, chat):
    pytest.importorskip("peft")
    folder = chat_folder(tmp_path)
    change_json(folder / "tokenizer_config.json", eos_token="<|endoftext|>")
    space = ss.load(folder, site="prefix")
    vector = learned(space, chat=chat, system="Be brief." if chat else "")
    status, said = export(vector, "peft")
    names = {}
    exec(said[said.index("import peft") :], names)
    [found] = space.search(vector, prompts="Your prompt")
    assert status == 0 and names["text_ids"][: len(found.ids)] == found.ids
