import dataclasses
import re

import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.analysis import editing
from sentspace_jax.analysis.templates import Template, Word, common_template, fill, split_words
from sentspace_jax.text.preprocessing import Preprocessing
from tests.helpers import (
    AWKWARD_TEXTS,
    CORPUS,
    DigitTokenizer,
    digit_model,
    digit_vector,
    slow,
    small_tokenizer,
)

LOST, FED = ([text for text in CORPUS if word in text] for word in ("lost", "fed"))


class DigitWords(DigitTokenizer):
    def decode(self, ids):
        return " ".join(map(str, ids))


@pytest.fixture(scope="module")
def digits():
    return ss.load(dataclasses.replace(digit_model(), tokenizer=DigitWords()))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("It wasn't Tasteless, no!", ["it", "wasn't", "tasteless", ",", "no", "!"]),
        ("naïve 猫犬", ["naïve", "猫", "犬"]),
        ("", []),
    ],
)
def test_words_are_whole_whatever_the_tokens(text, names):
    tokenizer = small_tokenizer()
    assert [one.name for one in split_words(tokenizer, tokenizer.encode(text))] == names


@given(st.sampled_from(AWKWARD_TEXTS) | st.text(max_size=12))
def test_words_lose_no_token(text):
    ids = small_tokenizer().encode(text)
    assert [one for word in split_words(small_tokenizer(), ids) for one in word.ids] == ids


def test_a_template_leaves_only_its_gaps_to_the_vector(digits):
    cases = [
        ([[0], 1, [2]], "333", "0 3 2"),
        ([[0], 2, [2]], "3333", "0 3 3 2"),
        ([[0], 2, [2]], "32", "0 2"),  # the gap closes at once
        ([[0], 1, [2]], "0", "0 0 2"),  # no end comes before the last kept token
        ([[1], 3], "03", "1 3"),
        ([], "33", ""),
    ]
    parts, said, wanted = zip(*cases, strict=True)
    z, templates = np.array([*map(digit_vector, said)]), [*map(Template.of, parts)]
    assert editing.steer(digits, z, np.zeros(60), templates=templates) == list(wanted)


@pytest.mark.parametrize("beam", [1, slow(3)])
@given(seed=st.integers(0, 999), room=st.lists(st.integers(0, 2), min_size=1, max_size=3))
def test_any_vector_keeps_to_its_template(digits, beam, seed, room):
    random = np.random.RandomState(seed)
    template = Template(tuple(random.randint(4, size=len(room) - 1)), tuple(room))
    z = random.standard_normal((1, 60)).astype(np.float32)
    [found] = fill(digits, z, [template], beam=beam)
    pieces = zip(room, [*template.kept, ""], strict=True)
    pattern = "".join(f".{{0,{most}}}{token}" for most, token in pieces)
    assert found.finished and re.fullmatch(pattern, found.text.replace(" ", ""))


def test_a_gap_does_not_lengthen_the_word_before_it():
    glued = ss.load(digit_model())  # whose digits all join up
    templates = [Template.of([[0], 1]), Template.of([2])]
    z = [digit_vector("03")] * 2
    assert editing.steer(glued, z, np.zeros(60), templates=templates) == ["0", "03"]


def test_an_infilled_interpolation_keeps_the_shared_words(digits):
    ends = "0 1 2 3", "1 2 3"
    assert common_template(DigitWords(), [0, 1, 2, 3], [1, 2, 3]) == Template.of([1, [1, 2, 3]])
    found = editing.interpolate(digits, *ends, points=8, infill=True)
    assert (found.texts[0], found.texts[-1]) == ends
    assert len(found.texts) == 8 and all(text.endswith("1 2 3") for text in found.texts)
    assert editing.interpolate(digits, *ends, points=2, infill=True).texts == list(ends)


def test_markers_are_the_words_that_differ_and_pairs_swap_them(tiny):
    markers, encode = editing.Markers(tiny, LOST, FED), tiny.model.tokenizer.encode
    assert markers.salience("Lost") == 33 and markers.salience("fox") == 1
    rewrites = [text.replace("lost", "fed") for text in LOST[:3]]
    assert markers.pairs(3) == list(zip(map(encode, LOST), map(encode, rewrites), strict=False))
    [template] = markers.templates("An owl lost a boat.")
    assert template.kept == tuple(encode("An owl a boat."))
    assert template.longest == max(
        len(encode(f"An owl {word} a boat.")) for word in ("lost", "fed")
    )
    assert not any(markers.templates("?!")[0].room)
    assert sum(map(bool, markers.templates("An owl.")[0].room)) == 1  # for want of a marker


def test_words_that_the_source_group_lacks_stay_however_large_the_target_group_is(tiny):
    markers = editing.Markers(tiny, LOST, FED * 4)
    [words] = markers.words("Maria lost a xylophone.")
    assert markers.gaps(words) == [False, True, False, False, False]


def test_a_gap_can_say_its_own_words_whatever_follows_it(digits):
    markers = editing.Markers(digits, [[0]] * 9, [[1]] * 9)
    spelled = [Word("0", (2, 0)), Word("2", (2,)), Word("3", (3,))]
    markers.words = lambda texts: [spelled]
    templates = markers.templates("any")
    z = digit_vector("2023")
    assert editing.steer(digits, z, z, strength=0, templates=templates) == ["2 0 2 3"]


def test_pairs_are_preprocessed_once(tiny):
    moses = ss.load(dataclasses.replace(tiny.model, preprocess=Preprocessing(True, True)))
    source, target = ([f"{text} It isn't." for text in group] for group in (LOST, FED))
    [(sentence, _)] = editing.Markers(moses, source, target).pairs(1)
    assert moses.tokenize([sentence])[0].ids.tolist() == moses.tokenize(source[0])[0].ids.tolist()


def test_a_gap_has_room_for_a_longer_word_of_the_target_group(tiny):
    longer = [text.replace("fed", "quizzed") for text in FED]
    [template] = editing.Markers(tiny, LOST, longer).templates(LOST[0])
    assert template.longest == len(tiny.model.tokenizer.encode(longer[0]))


def test_a_paired_direction_changes_what_the_pairs_change(digits):
    pairs = [(f"{a} 0 {b}", f"{a} 3 {b}") for a, b in ("12", "21", "11")]
    vectors = digits.wrap(
        [digit_vector(text.replace(" ", "")) for text, _ in pairs], [*dict(pairs)]
    )
    direction = editing.paired_direction(digits, pairs, vectors)
    assert editing.steer(digits, digit_vector("202"), direction) == ["2 3 2"]


def test_bad_input_is_refused(digits, tiny):
    z, one = digit_vector("0"), Template.of([1])

    def steer(templates):
        return editing.steer(digits, z, z, templates=templates)

    for call, cause in (
        (lambda: steer([one, one]), "2 templates for 1 vector$"),
        (lambda: steer(one), "a list with a Template"),
        (lambda: steer([Template.of([[9]])]), "outside the vocabulary"),
        (lambda: steer([Template.of([[4]])]), "ends a text"),
        (lambda: steer([Template((1,), (0,))]), "around each kept token"),
        (lambda: steer([Template.of([12])]), "the most is 11"),
        (lambda: editing.Markers(tiny, [], FED), "at least one source text"),
        (lambda: editing.Markers(tiny, LOST[:2], FED[:2]).pairs(), "no pair can be made"),
        (lambda: editing.paired_direction(digits, ["01"], z), "a sentence and its rewrite"),
        (lambda: editing.paired_direction(digits, [("0", "1")], z), "what encode gives"),
        (lambda: editing.paired_direction(digits, [("1", "0")], digits.wrap(z, "1")), "no pair"),
    ):
        with pytest.raises(ss.InputError, match=cause):
            call()
