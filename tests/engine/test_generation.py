import itertools

import numpy as np
import pytest

import sentspace_jax as ss
from tests.helpers import digit_model, digit_vector, slow


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


def texts(found):
    return [one.text for one in found]


def test_greedy_and_beam_generation_under_vectors_is_decoding(digits):
    z = np.stack([digit_vector("0123"), digit_vector("33")])
    assert texts(digits.generate(vectors=z, temperature=0)) == ["0123", "33"]
    best = digits.generate(vectors=z, beam=3, samples=2)
    assert texts(best[::2]) == ["0123", "33"] and [one.source for one in best] == [0, 0, 1, 1]
    assert best[0].log_prob > best[1].log_prob


@pytest.mark.parametrize("strategy", [{"temperature": 0}, {"beam": 3, "samples": 2}])
def test_prompts_of_any_length_come_first_and_cost_nothing(digits, strategy):
    found = digits.generate(["2", "222"], digit_vector("0123"), **strategy)
    short, long = found[:: strategy.get("samples", 1)]
    assert (short.text, short.ids, long.text, long.ids) == ("2123", [1, 2, 3], "2223", [3])
    assert short.log_prob == pytest.approx(4 * np.log(np.e**5 / (np.e**5 + 4)), abs=1e-5)


def test_a_length_penalty_counts_only_what_follows_the_prompt(digits):
    z = np.random.RandomState(0).standard_normal((6, 12, 5)).astype(np.float32)
    prompts = ["", "", "2", "2", "22222", "22222"]
    log_probs = z - np.log(np.exp(z).sum(axis=2, keepdims=True))
    every = [list(ids) for n in range(3) for ids in itertools.product(range(4), repeat=n)]

    def ranked(row):
        positions = len(prompts[row]) + np.arange(3)
        return sorted(
            every, key=lambda ids: -log_probs[row, positions[: len(ids) + 1], [*ids, 4]].mean()
        )

    options = {"beam": 80, "samples": 4, "max_tokens": 2, "length_penalty": 1}
    found = digits.generate(prompts, z.reshape(6, -1), **options)
    assert [one.ids for one in found] == [ids for row in range(6) for ids in ranked(row)[:4]]


def test_the_cap_counts_what_follows_the_prompt(digits):
    found = digits.generate(["", "00", "000"], digit_vector("11111"), temperature=0, max_tokens=2)
    assert texts(found) == ["11", "0011", "00011"]
    assert [one.finished for one in found] == [False, False, True]


def test_a_draw_does_not_depend_on_its_neighbours(digits):
    alone = texts(digits.generate("1", samples=6))
    assert len(set(alone)) > 2 and alone != texts(digits.generate("1", samples=6, seed=1))
    assert texts(digits.generate(["0", "1", "1"], samples=3))[3:] == alone


def test_a_transformer_with_a_prefix_generates_as_the_plain_model(tiny_llama):
    space = ss.load(tiny_llama, site="prefix")
    [found] = space.generate("Hi", temperature=0, max_tokens=4)
    plain, tokenizer = space.without_prefix(), space.model.tokenizer
    inputs = np.array([tokenizer.start_id, *tokenizer.encode("Hi"), *found.ids])
    logits = ss.logits(plain.model.network, plain.injection, np.zeros(plain.dim), inputs)
    assert len(found.ids) == 4 and logits.argmax(axis=1)[2:-1].tolist() == found.ids


def test_a_clamped_unit_steers_the_text(digits):
    found = digits.generate(clamp={"features:2": 50.0}, max_tokens=3, samples=2)
    assert texts(found) == ["222", "222"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 0}, "top_p"),
        ({"top_p": 1.5}, "top_p"),
        ({"top_k": 0}, "top_k"),
        ({"length_penalty": 1}, "needs beam"),
        ({"beam": 2, "length_penalty": -1}, "length_penalty must be 0 or a positive"),
        ({"beam": 2, "length_penalty": 6}, "length_penalty must be at most 5"),
        ({"clean": "no"}, "clean must be"),
        ({"clean": True}, "digits is none"),
        ({"samples": 0}, "samples"),
        ({"beam": 2, "top_k": 3}, "does not sample"),
        ({"beam": 2, "samples": 3}, "at most 2"),
        ({"prompts": "1" * 11}, "leaves 0 to generate"),
        ({"prompts": "1" * 9, "max_tokens": 3}, "leaves 2 to generate"),
        ({"prompts": ["1", "2"], "vectors": np.zeros((3, 60))}, "2 prompts do not pair with 3"),
        ({"clamp": {"h1:0": 1}}, "no unit 'h1:0': its units are features:0-4"),
        ({"clamp": {0: float("inf")}}, "finite"),
    ],
)
def test_bad_settings_are_refused(digits, settings, message):
    with pytest.raises(ss.InputError, match=message):
        digits.generate(**settings)


@pytest.mark.parametrize(
    ("options", "strategy"),
    [({"site": "first:1"}, {}), slow({"site": "prefix:2"}, {"beam": 2}), slow({"dim": 64}, {})],
)
def test_prefilling_a_prompt_changes_nothing(tiny_llama, options, strategy):
    space = ss.load(tiny_llama, **options)
    z = np.random.RandomState(0).standard_normal(space.dim)
    # Only the first of these has a whole chunk to read.
    prompts = ["Seven purple otters met at the lighthouse", "An owl"]
    together = space.generate(prompts, z, max_tokens=6, **strategy)[0]
    first, again = space.generate(prompts[:1] * 2, z, max_tokens=6, **strategy)
    assert (first.ids, first.finished) == (together.ids, together.finished)
    assert first.log_prob == pytest.approx(together.log_prob, abs=1e-3)
    assert strategy or again.ids != first.ids
