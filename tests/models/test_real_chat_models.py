"""Chat models of a few billion weights, against `transformers`. `make test-pretrained` runs these.

The largest takes 13 GB in float32, so the two libraries never hold a model at the same time.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.torch import steered
from tests.helpers import AWKWARD_TEXTS
from tests.models.test_real_models import TEXT, skipped_without_the_hub

pytestmark = pytest.mark.pretrained

# Each model's system message. It replaces the template's own long one, so the fit is cheaper.
SYSTEMS = {
    "allenai/OLMo-2-0425-1B-Instruct": "Be brief.",
    "HuggingFaceTB/SmolLM3-3B": "Be brief. /no_think /system_override",
    "ibm-granite/granite-3.3-2b-instruct": "Be brief.",
}
QUESTION = "Who did the audit?"
ANSWER = "Seven purple otters."
TEXTS = [TEXT, "  Två  öl,\tbitte!\n\n猫 🦦 1234567 don't", *AWKWARD_TEXTS]


def run_in_jax(name, messages, output):
    """Returns this library's ids, logits and decoded answer, and saves the answer's vector."""
    space = ss.load(name, plan={"weight_dtype": "bfloat16"})
    tokenizer = space.model.tokenizer
    inputs = np.array([tokenizer.start_id, *tokenizer.encode(TEXT)])
    zero = np.zeros(space.dim, np.float32)
    logits = jax.jit(ss.logits)(space.model.network, space.injection, zero, inputs)
    vectors = space.encode([ANSWER], prompts=[messages], chat=True)
    vectors.save(output)
    return {
        "ids": [tokenizer.encode(text) for text in TEXTS],
        "inputs": inputs,
        "logits": np.asarray(logits),
        "decoded": space.decode(vectors),
    }


@pytest.fixture(scope="module", params=SYSTEMS)
def ours(request, tmp_path_factory):
    pytest.importorskip("torch")
    name = request.param
    messages = [{"role": "system", "content": SYSTEMS[name]}, {"role": "user", "content": QUESTION}]
    output = tmp_path_factory.mktemp("vectors") / "answer.npz"
    # The end of a process is the one sure way to get JAX's memory back.
    spawn = multiprocessing.get_context("spawn")
    with skipped_without_the_hub(), ProcessPoolExecutor(1, spawn) as pool:
        found = pool.submit(run_in_jax, name, messages, output).result()
    return SimpleNamespace(name=name, messages=messages, vectors=ss.Vectors.load(output), **found)


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers")


def test_token_ids_agree_with_transformers(ours, transformers):
    tokenizer = transformers.AutoTokenizer.from_pretrained(ours.name)
    expected = tokenizer(TEXTS, add_special_tokens=False, split_special_tokens=True)
    assert ours.ids == expected["input_ids"]
    chat = tokenizer.apply_chat_template(ours.messages, add_generation_prompt=True)
    assert list(ours.vectors.framing.prompts[0].ids) == chat["input_ids"]


def test_logits_agree_with_transformers(ours, transformers):
    import torch

    model = transformers.AutoModelForCausalLM.from_pretrained(ours.name, dtype="float32")
    with torch.no_grad():
        expected = model(torch.tensor(ours.inputs[None])).logits[0].numpy()
    difference = np.abs(ours.logits - expected).max()
    print(f"{ours.name}: the logits differ by at most {difference:.1e}")
    assert difference < 1e-3


def test_an_answer_is_decoded_and_is_said_by_a_plainly_loaded_model(ours, transformers):
    assert ours.vectors.recovered.all() and ours.decoded == [ANSWER]
    tokenizer = transformers.AutoTokenizer.from_pretrained(ours.name)
    model = transformers.AutoModelForCausalLM.from_pretrained(ours.name)
    inputs = tokenizer.apply_chat_template(
        ours.messages, add_generation_prompt=True, return_tensors="pt"
    )
    with steered(model, ours.vectors[0]):
        [ids] = model.generate(**inputs, max_new_tokens=16)
    *answer, end = ids[inputs["input_ids"].shape[1] :].tolist()
    assert (tokenizer.decode(answer), end) == (ANSWER, ours.vectors.framing.end_of_turn)
