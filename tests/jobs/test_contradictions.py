"""A shared fit refuses exact answers that no one vector could all say."""

import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.engine.engine import Engine
from sentspace_jax.jobs.contradictions import find_contradiction
from sentspace_jax.text.examples import Example, Prompt, Source
from tests.helpers import chat_folder, digit_model

DIGITS = st.lists(st.integers(0, 1), max_size=3)


class FittingBeganError(Exception):
    pass


@pytest.fixture(autouse=True)
def no_fitting(monkeypatch):
    def begin(*_):
        raise FittingBeganError

    monkeypatch.setattr(Engine, "problem", begin)


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


@given(st.lists(st.tuples(DIGITS, DIGITS), max_size=4), st.booleans())
def test_examples_contradict_if_two_want_different_tokens_after_the_same_ones(pairs, end):
    def demands(example):
        text = [*example.ids.tolist(), *["end"] * end]
        return {(*example.prompt.ids, *text[:at]): token for at, token in enumerate(text)}

    def clash(first, second):
        wanted = demands(second)
        return any(wanted.get(read, token) != token for read, token in demands(first).items())

    examples = [
        Example("", np.array(text, int), Source(index), Prompt("", (9, *prompt)), end)
        for index, (prompt, text) in enumerate(pairs)
    ]
    found = find_contradiction(examples)
    assert (found is not None) == any(itertools.starmap(clash, itertools.combinations(examples, 2)))
    assert found is None or clash(*found)


@pytest.mark.parametrize(
    ("texts", "options", "cause"),
    [
        (["1", "3", "2"], {"prompts": ["0", "00", "0"]}, "the same prompt"),
        (["1", "1", "2"], {}, "no prompts"),
        (["1", "3", "2"], {"prompts": ["0", "00", "0 "]}, "as the same tokens"),
        (["1", "3", "2"], {"prompts": ["0", "00", [0]]}, "as the same tokens"),
        (["12", "3", "3"], {"prompts": ["0", "3", "01"]}, "goes on as the other's text"),
        (["1", "3", "2"], {"prompts": ["0", "3", "01"]}, "goes on as the other's text"),
        (["1", "1", "12"], {"prompts": "0"}, "different texts '1' and '12'"),
        (["12", "1", "13"], {"prompts": "0", "end": False}, "'12' and '13'"),
    ],
)
def test_both_texts_are_named_before_any_work(digits, tmp_path, texts, options, cause):
    with pytest.raises(ss.InputError, match=rf"texts\[0\] and texts\[2\]: .*{cause}"):
        digits.encode(texts, shared=True, output=tmp_path / "v.npz", **options)
    assert not any(tmp_path.iterdir())
    with pytest.raises(ss.InputError, match="line 2 and line 7"):
        digits.recover(texts, shared=True, lines=[2, 4, 7], **options)


@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (["1", "1"], {"prompts": "0"}),
        (["1", "12"], {"prompts": "0", "end": False}),
        (["1", "2"], {"prompts": ["0", "01"], "end": False}),
        (["12", "2"], {"prompts": ["0", "01"]}),
        (["12", "3"], {"prompts": ["0", "02"]}),
        (["1", "222"], {"max_tokens": 2}),
        (["1", "2"], {"objective": "likelihood"}),
        (["1", "2"], {"recipe": "paper"}),
        (["1", "2"], {"shared": False}),
    ],
)
def test_other_fits_begin(digits, texts, options):
    with pytest.raises(FittingBeganError):
        digits.encode(texts, **{"shared": True} | options)


def test_a_text_that_ends_inside_the_others_token_is_explained(tiny):
    with pytest.raises(ss.InputError, match="spell their common start with different tokens"):
        tiny.encode(["The cle", "The clerk"], shared=True, end=False)


def test_the_turns_of_one_chat_agree_and_two_answers_do_not(tmp_path):
    space = ss.load(chat_folder(tmp_path))
    turns = [("user", "a"), ("assistant", "b"), ("user", "c")]
    history = [{"role": role, "content": content} for role, content in turns]
    with pytest.raises(FittingBeganError):
        space.encode(["b", "d"], prompts=[history[:1], history], chat=True, shared=True)
    with pytest.raises(ss.InputError, match="cannot say both"):
        space.encode(["b", "d"], prompts=[history[:1], "a"], chat=True, shared=True)
