import dataclasses

import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.engine.engine import Engine
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.jobs.separate_fits import journal_key
from sentspace_jax.jobs.splitting import cut, fit_in_pieces
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.text.examples import Example, Source
from tests.helpers import digit_model, small_tokenizer

CODE = 'def half(n):\n\tif n % 2:\r\n\t\traise ValueError(f"{n!r}\\n")\n\n\treturn n >> 1  # <ok>\n'
SCRIPTS = "Совы не спят по ночам.  猫は屋根の上で眠る。 👩‍🔬🦉🇳🇴 البومة لا تنام"
DIGITS = ["0123" * 9, "21", "3210012" * 3]


def whole(text, index=0):
    return Example(text, np.array(small_tokenizer().encode(text), np.int32), Source(index))


@given(st.lists(st.text(max_size=120)), st.integers(5, 40), st.integers(1, 300))
def test_pieces_join_to_their_text_and_fit(texts, holds, max_tokens):
    def fit(pieces):
        results = ss.Vectors.unfitted(
            np.zeros((len(pieces), 1)), Provenance("", "", {}, None), 1, 1
        )
        for row, piece in enumerate(pieces):
            held = len(piece.ids) <= holds
            results.status[row] = "recovered" if held else "step_limit"
            results.z[row] = len(piece.ids)
        return results

    given = [whole(text, index) for index, text in enumerate(texts)]
    pieces, results = fit_in_pieces(given, fit, small_tokenizer(), dim=1, max_tokens=max_tokens)
    assert (results.status == "recovered").all()
    assert results.z[:, 0].tolist() == [len(piece.ids) for piece in pieces]
    assert len({journal_key(piece) for piece in pieces}) == len(pieces)
    for index, text in enumerate(texts):
        own = [piece.ids for piece in pieces if piece.text_index == index]
        assert "".join(map(small_tokenizer().decode, own)) == text


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("The fox saw it. An owl, too, fed two hens", "The fox saw it."),
        ("The fox saw it all, an owl fed two hens", "The fox saw it all,"),
        ("one two three four", "one two"),
        ("猫は屋根で眠る。犬は庭で走る", "猫は屋根で眠る。"),
        ("abcdef", "abc"),
    ],
)
def test_a_cut_prefers_the_strongest_boundary_near_the_middle(text, first):
    assert cut(whole(text), small_tokenizer())[0].text == first


def test_a_cut_leaves_no_leading_space_to_a_tokenizer_that_drops_it():
    class Stripping:
        encode = staticmethod(small_tokenizer().encode)

        def decode(self, ids):
            return small_tokenizer().decode(ids).removeprefix(" ")

    assert [one.text for one in cut(whole("one two  three"), Stripping())] == ["one two  ", "three"]


def test_code_emoji_and_other_scripts_come_back(bundled, tmp_path):
    texts = [CODE, "Short.", SCRIPTS, ""]
    bundled.encode(texts, split=True, max_tokens=23, lines=[1, 7, 8, 9], output=tmp_path / "v")
    vectors = ss.Vectors.load(tmp_path / "v")
    assert vectors.recovered.all() and bundled.decode(vectors) == texts
    counts = np.bincount(vectors.text_index)
    assert (counts[[0, 2]] > 1).all() and (counts[[1, 3]] == 1).all()
    assert vectors.line.tolist() == np.repeat([1, 7, 8, 9], counts).tolist()
    assert bundled.decode(vectors[[counts[0]] * 2]) == ["Short."] * 2
    assert bundled.decode(vectors[vectors.text_index == 2]) == [SCRIPTS]
    with pytest.raises(ss.InputError, match="holds split texts"):
        bundled.score(texts, vectors)
    [fragment] = bundled.decode(vectors[0])
    assert CODE.startswith(fragment) and bundled.verify(vectors[0]) != ["recovered"]
    with pytest.raises(ss.InputError, match="holds split texts"):
        bundled.score(fragment, vectors[0])
    with pytest.raises(ss.InputError, match="not fitted to the text"):
        bundled.compare([CODE[1:], *texts[1:]], vectors)


def test_preprocessing_sees_each_text_once_and_whole():
    space = ss.load(dataclasses.replace(digit_model(), preprocess=lambda text: text + "1"))
    found = space.recover(DIGITS, split=True, init=np.zeros(60))
    assert [one.decoded for one in found] == [text + "1" for text in DIGITS]
    assert [one.pieces > 1 for one in found] == [True, False, True]


def test_what_no_vector_holds_ends_as_single_characters_and_is_reported():
    space = ss.load(digit_model())
    start = np.tile([9, 0, 0, 0, 0], 12)
    [found] = space.recover("123", split=True, steps=0, init=start)
    assert (found.recovered, found.status, found.pieces) == (False, "step_limit", 3)


def test_failed_pieces_are_halved_and_a_resumed_job_fits_none_twice(tmp_path, monkeypatch):
    real, fitted = Engine.run, []

    def failing_past_four_digits(engine, pieces, begin):
        for finished in filter(None, real(engine, pieces, begin)):
            for at, index in enumerate(finished.indices):
                if len(pieces[index].text) > 4:
                    finished.fields["status"][at] = "step_limit"
                yield take(finished, [at])
                fitted.append(pieces[index].text)
                if len(fitted) == stop_at:
                    raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "run", failing_past_four_digits)
    space, stop_at = ss.load(digit_model()), None
    unbroken = space.encode(DIGITS, split=True)
    expected, stop_at = sorted(fitted), len(fitted) - 3
    assert len(unbroken) < len(expected)
    fitted.clear()
    with pytest.raises(KeyboardInterrupt):
        space.encode(DIGITS, split=True, output=tmp_path / "v")
    with pytest.raises(ss.InputError, match="split was True and is now False"):
        space.encode(DIGITS, output=tmp_path / "v")
    assert space.decode(space.encode(DIGITS, split=True, output=tmp_path / "v")) == DIGITS
    assert sorted(fitted) == expected
