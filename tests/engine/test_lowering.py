"""What an accelerator would be given. JAX lowers for one without having it."""

import functools
import re

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.engine import handle, slots
from sentspace_jax.engine.decoding import search_row
from sentspace_jax.engine.layout import Shape
from sentspace_jax.engine.scheduler import Visit
from sentspace_jax.fit.preconditioner import Preconditioner
from sentspace_jax.fit.problem import make_problem
from sentspace_jax.jax_utils.compiling import FULL_EFFORT
from sentspace_jax.jax_utils.devices import row_mesh
from sentspace_jax.models.injection import Identity
from sentspace_jax.models.transformer.synthetic import GPT2
from sentspace_jax.models.transformer.weights import abstract_transformer
from tests.helpers import random_lstm

VOCAB, ROWS = 5003, 24
NETWORKS = {
    "lstm": random_lstm(vocab_size=VOCAB),
    "gpt2": abstract_transformer(GPT2),
}
TOKENS = ss.pad_tokens([[5, 7]] * ROWS, start_id=1, end_id=2, positions=16)


def parts(name):
    network = NETWORKS[name]
    shapes = (network.offset_dim,), (2, network.offset_dim), (2,)
    preconditioner = Preconditioner(*(np.ones(shape, np.float32) for shape in shapes))
    return network, Identity(network.offset_dim), preconditioner


def lowered(program, *arguments):
    """The text for each accelerator, once it is known to stay on the device."""
    traced = program.trace(*arguments)
    texts = [traced.lower(lowering_platforms=(one,)).as_text() for one in ("cuda", "tpu")]
    for text in texts:
        assert not re.search(r"callback|stablehlo\.(send|recv|outfeed)|host_transfer", text)
        ranked = re.findall(r"chlo\.top_k.*?: tensor<(?:\d+x)*(\d+)x\w+>", text)
        assert max(map(int, ranked), default=0) < VOCAB
    return texts


def precisions(text):
    products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
    return {re.search(r"bf16|HIGHEST|HIGH|$", line)[0] for line in products}


@pytest.mark.parametrize(
    "unfit",
    [
        lambda x: jax.pure_callback(np.sin, x, x),
        lambda x: jax.lax.top_k(x, 2)[0],
    ],
)
def test_the_check_sees_a_callback_and_a_sort_of_the_vocabulary(unfit):
    # Some versions of JAX refuse to lower a callback for a device that is absent.
    with pytest.raises((AssertionError, ValueError)):
        lowered(jax.jit(unfit), np.zeros(VOCAB, np.float32))


@pytest.mark.parametrize(
    ("name", "recipe"), [("lstm", "fast"), ("lstm", "paper"), ("gpt2", "fast")]
)
def test_the_pure_fit(name, recipe):
    network, injection, preconditioner = parts(name)

    def one(network, tokens, z):
        return ss.fit(network, injection, tokens, z, recipe=recipe, preconditioner=preconditioner)

    starts = np.zeros((ROWS, injection.dim), np.float32)
    for text in lowered(jax.jit(jax.vmap(one, (None, 0, 0))), network, TOKENS, starts):
        assert precisions(text) == {"HIGHEST"}


@pytest.mark.parametrize(
    ("name", "settings", "precision", "searching", "lanes"),
    [
        ("lstm", {"beam": 5}, "bfloat16", "bf16", 0),
        ("lstm", {"objective": "likelihood"}, "bfloat16", "bf16", 0),
        ("gpt2", {}, "tensorfloat32", "HIGH", 0),
        ("gpt2", {}, "tensorfloat32", "HIGH", 4),
    ],
)
def test_the_slots_search_at_low_precision_and_judge_at_the_highest(
    name, settings, precision, searching, lanes
):
    network, injection, preconditioner = parts(name)
    recipe = ss.make_recipe(model=network, **settings)
    options = {
        "end_ids": [2],
        "max_tokens": 15,
        "precision": precision,
        "tile": 4 if lanes or name == "lstm" else None,
        "skips_padding": name == "lstm",
    }
    problem = make_problem(network, injection, recipe, preconditioner, **options)
    table = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((2 * ROWS, *leaf.shape), leaf.dtype),
        slots.slot_shapes(
            problem, jax.tree.map(lambda leaf: leaf[0], TOKENS), keep_precomputed=name == "gpt2"
        ),
    )

    def program(function, **sizes):
        return handle.program(function, row_mesh(jax.devices()[:1]), FULL_EFFORT, **sizes).jitted

    rows, one = np.zeros(ROWS, np.int32), np.ones(1, np.int32)
    starts = np.zeros((ROWS, injection.dim), np.float32)
    arrivals = slots.Arrivals(rows, TOKENS, starts, rows.astype(np.uint32))
    admit = lowered(program(slots.admit), problem, table, arrivals)
    search = lowered(
        program(slots.search, shape=Shape(ROWS, 8, lanes)), problem, table, Visit(one, one)
    )
    verify = lowered(
        program(slots.verify, rows=ROWS, max_tokens=15, reuses=bool(lanes)), problem, table
    )
    assert all(precisions(text) == {searching, "HIGHEST"} for text in search)
    assert all(precisions(text) == {"HIGHEST"} for text in verify)
    for text in admit + search + verify:
        assert text.count("tf.aliasing_output") == len(jax.tree.leaves(table))


@pytest.mark.parametrize(("name", "width"), [("lstm", 1), ("gpt2", 5)])
def test_decoding(name, width):
    frozen = parts(name)[:2]
    prompts = TOKENS.replace(prompt_length=TOKENS.length - 1)
    search = functools.partial(search_row, end_ids=(2,), width=width, max_tokens=15)
    rows = np.zeros((ROWS, frozen[1].dim), np.float32), prompts, np.zeros(ROWS, np.int32)
    for text in lowered(jax.jit(jax.vmap(search, (None, None, 0, 0, 0))), *frozen, *rows):
        assert precisions(text) == {"HIGHEST"}
