import dataclasses
import logging

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.analysis import editing, neurons
from sentspace_jax.space import searching
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.examples import Prompt
from tests.helpers import DigitTokenizer, chat_folder, digit_model, digit_vector, slow

TEXTS, PROMPTS = (
    [" an owl.", "seven", " Paris, France."],
    ["It was", "", "It was held in the city of"],
)


@pytest.fixture(scope="module")
def fitted(bundled):
    return bundled.encode(TEXTS, prompts=PROMPTS)


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    return ss.load(chat_folder(tmp_path_factory.mktemp("chat")), site="block:0-2")


def logits_after(space, z, before, ids):
    """The reference: one teacher-forced pass, with no mask and no decoder."""
    inputs = np.array([*before, *ids])
    found = jax.jit(ss.logits)(space.model.network, space.injection, z, inputs)
    return np.asarray(found)[len(before) - 1 :]


def test_a_text_follows_the_start_token_and_its_prompt(bundled, fitted):
    tokenizer = bundled.model.tokenizer
    assert fitted.recovered.all() and fitted.prompts == PROMPTS
    assert bundled.decode(fitted) == TEXTS
    before, ids = (
        [tokenizer.start_id, *tokenizer.encode(PROMPTS[2])],
        tokenizer.encode(TEXTS[2][1:]),
    )
    logits, targets = logits_after(bundled, fitted.z[2], before, ids), [*ids, *tokenizer.end_ids]
    assert logits.argmax(axis=1).tolist() == targets
    assert np.diff(np.sort(logits)[:, -2:]).min() == pytest.approx(fitted.margin[2], abs=1e-3)
    expected = jax.nn.log_softmax(logits)[np.arange(len(targets)), np.array(targets)].sum().item()
    for prompts in (PROMPTS, None):
        scores = bundled.score(TEXTS, fitted, prompts=prompts)
        assert scores.log_prob[2] == pytest.approx(expected, abs=1e-3)
    assert bundled.search(fitted)[2].log_prob == pytest.approx(expected, abs=1e-3)


def test_other_prompts_take_the_place_of_a_vectors_own(bundled, fitted):
    swapped = bundled.decode(fitted, prompts=PROMPTS[::-1])
    assert swapped[1] == TEXTS[1] and swapped != TEXTS
    assert bundled.decode(fitted[2], prompts=PROMPTS)[0::2] == [swapped[2], TEXTS[2]]
    assert bundled.decode(fitted.z, prompts=PROMPTS[0])[0] == TEXTS[0]
    assert editing.steer(bundled, fitted, np.zeros(bundled.dim)) == TEXTS


def test_generating_under_vectors_takes_their_prompts(bundled, fitted):
    found = bundled.generate(None, fitted, temperature=0)
    assert [one.text for one in found] == ["It was an owl.", "seven", PROMPTS[2] + TEXTS[2]]


def test_a_prompt_that_ends_in_a_space_is_continued_by_a_word(bundled, caplog):
    prompts = ["He was born in ", "He was born in", "It was the end "]
    spaced, bare, other = bundled.generate(prompts, temperature=0)
    assert spaced.text == bare.text and spaced.text.startswith("He was born in the")
    assert spaced.prompt == prompts[0]
    drawn = bundled.generate(prompts[2], samples=4, temperature=3.0)
    assert all(one.text.startswith(prompts[2]) for one in [other, *drawn])
    assert not caplog.text
    bundled.generate(["He was born in  ", " ", prompts[0]], temperature=0)
    assert "2 of 3 prompts end in a space that follows no word" in caplog.text


def test_a_recovered_text_joins_its_prompt_exactly(bundled):
    pairs = [
        ("She was walk", "ing home."),
        ("It was ", "an owl."),
        ("Title:\n", "Owls"),
        ("4", "2"),
    ]
    prompts, texts = map(list, zip(*pairs, strict=True))
    vectors = bundled.encode(texts, prompts=prompts)
    assert vectors.recovered.all() and bundled.decode(vectors) == texts
    said = bundled.generate(None, vectors, temperature=0)
    assert [one.text for one in said] == [prompt + text for prompt, text in pairs]
    assert [one.bleu for one in bundled.compare(texts, vectors)] == [100] * 4


@given(st.text(min_size=1), st.text())
def test_any_text_is_spelled_so_that_it_joins_its_prompt(bundled, prompt, text):
    tokenizer = bundled.model.tokenizer
    before = tokenizer.encode(prompt)
    joined = Prompt(prompt, (tokenizer.start_id, *before), joined=True)
    ids = tokenizer_after(joined, tokenizer).encode(text)
    assert tokenizer.decode([*before, *ids]) == prompt + text


def test_a_vector_that_adds_a_space_is_not_taken_for_one_that_does_not(bundled, fitted):
    assert not bundled.wrap(fitted.z[0], "an owl.", prompts="It was").recovered[0]


def test_a_prompt_of_ids_that_begins_inside_a_word_is_joined_too(bundled):
    prompt = bundled.model.tokenizer.encode("Unbelievably she was walk")[1:]
    assert bundled.wrap(np.zeros(bundled.dim), prompts=prompt).framing.joined


def test_a_word_that_runs_into_its_prompt_gets_a_notice(bundled, caplog):
    bundled.score([" an owl.", ", he said", "seven"], prompts=PROMPTS[:1] * 2 + [""])
    assert not caplog.text
    bundled.score("an owl.", prompts="It was")
    assert "'It wasan owl.'" in caplog.text


def test_a_file_holds_its_prompts(bundled, fitted, tmp_path):
    fitted.save(tmp_path / "v.npz")
    loaded = ss.Vectors.load(tmp_path / "v.npz")
    assert loaded.prompts == PROMPTS and loaded[[2, 0]].prompts == [PROMPTS[2], PROMPTS[0]]
    assert bundled.verify(loaded) == ["recovered"] * 3
    zeroed = dataclasses.replace(loaded, z=0 * loaded.z)
    assert bundled.verify(zeroed) == ["decoded_differently"] * 3


def test_pages_show_the_prompt_and_units_refuse_one(bundled, fitted):
    html = neurons.recovery_page(bundled, TEXTS, fitted).html
    assert "Recovered 3 of 3" in html and PROMPTS[2] in html
    with pytest.raises(ss.InputError, match="fitted with prompts"):
        neurons.activations(bundled, TEXTS, ["c2:1"], fitted)


DIGITS = st.text("0123", max_size=5)


@pytest.mark.parametrize(("beam", "end"), [(1, True), (3, False), slow(3, True), slow(1, False)])
@given(
    st.lists(st.tuples(st.text("01234", max_size=5), DIGITS.filter(len)), min_size=4, max_size=4)
)
def test_any_text_comes_back_after_any_prompt_though_that_holds_end_tokens(
    digits, beam, end, pairs
):
    prompts, texts = zip(*pairs, strict=True)
    vectors = digits.encode(texts, prompts=prompts, beam=beam, end=end)
    assert vectors.recovered.all()
    assert digits.verify(vectors) == ["recovered"] * 4
    for text, found in zip(texts, digits.decode(vectors), strict=True):
        assert found == text if end else found.startswith(text)


def test_only_the_text_and_its_end_count(digits):
    z = digit_vector("0123")[None]
    verdicts = {
        (text, end): digits.wrap(z, text, prompts="33", end=end)
        for text in ("23", "2", "3")
        for end in (True, False)
    }
    wanted = {("23", True), ("23", False), ("2", False)}
    assert {case for case, one in verdicts.items() if one.recovered[0]} == wanted
    assert {case for case, one in verdicts.items() if digits.verify(one) == ["recovered"]} == wanted
    assert {case for case, one in verdicts.items() if one.margin[0] == 5} == wanted
    [result] = digits.compare("2", verdicts["2", False])
    assert (result.decoded, result.exact_match) == ("23", 100)
    scores, each = digits.score("2", verdicts["2", False]), -np.log(1 + 4 * np.exp(-5))
    assert (scores.log_prob[0], scores.perplexity[0]) == pytest.approx((each, np.exp(-each)), 1e-4)


def test_the_cap_counts_the_text_alone(digits):
    vectors = digits.encode(["012", "0123"], prompts="333333", max_tokens=3)
    assert vectors.status.tolist() == ["recovered", "too_long"]
    assert digits.decode(vectors)[0] == "012"


def test_a_row_that_was_never_fitted_is_not_searched(digits, monkeypatch):
    vectors = digits.encode(["0123", "01", "3210"], prompts=["1", "22", "333"], max_tokens=3)
    searched, decode = [], searching.decode

    def counted(space, z, *arguments, **options):
        searched.append(len(z))
        return decode(space, z, *arguments, **options)

    monkeypatch.setattr(searching, "decode", counted)
    assert (digits.decode(vectors), digits.decode(vectors[0])) == (["", "01", ""], [""])
    assert searched == [1, 0]


def test_the_pure_fit_takes_prompts(digits):
    tokens = ss.pad_tokens([[1, 2]], prompts=[[3, 4]], start_id=4, end_id=4, end=False)
    row, frozen = (
        jax.tree.map(lambda leaf: leaf[0], tokens),
        (digits.model.network, digits.injection),
    )
    assert row.mask.tolist() == [False, False, True, True]
    found = ss.fit(*frozen, row, np.zeros(60), end_ids=[4])
    assert found.status == ss.Status.RECOVERED.code
    assert np.flatnonzero(found.z.reshape(12, 5).any(axis=1)).tolist() == [2, 3]
    with pytest.raises(ss.InputError, match="needs end_ids"):
        ss.fit(*frozen, row, np.zeros(60))


def test_ids_stand_for_texts_and_prompts(digits):
    spelled = digits.encode(["12", "3"], prompts=["0", "01"])
    numbered = digits.encode([[1, 2], np.array([3])], prompts=[(0,), "01"])
    np.testing.assert_array_equal(numbered.z, spelled.z)
    assert numbered.prompts == [[0], "01"] and digits.decode(numbered) == ["12", "3"]
    assert digits.recover(np.array([1, 2]), prompts=[0, 1])[0].original == "12"
    with pytest.raises(ss.InputError, match="must be a list, not a dict"):
        digits.score({"12": "3"})
    assert digits.score([[1, 2]]).log_prob == digits.score("12").log_prob


class TwoZeros(DigitTokenizer):
    def decode(self, ids):
        return super().decode(ids).replace("3", "0")


def test_ids_must_come_back_as_those_ids_and_a_text_in_any_spelling(tmp_path):
    space = ss.load(dataclasses.replace(digit_model(), tokenizer=TwoZeros()))
    vectors = space.wrap([digit_vector("13")] * 3, ["10", [1, 0], [1, 3]])
    assert vectors.recovered.tolist() == [True, False, True]
    vectors.save(tmp_path / "v.npz")
    assert space.verify(ss.Vectors.load(tmp_path / "v.npz")) == vectors.status.tolist()


class Twelve(DigitTokenizer):
    def decode(self, ids):
        return super().decode(ids).replace("3", "12")


def test_without_an_end_a_text_must_stop_where_a_token_does():
    space = ss.load(dataclasses.replace(digit_model(), tokenizer=Twelve()))
    texts = ["0", "01", "012", "0120", "01200"]
    vectors = space.wrap([digit_vector("030")] * 5, texts, end=False)
    assert space.decode(vectors[0]) == ["0120"]
    assert vectors.recovered.tolist() == [True, False, True, True, False]
    assert space.verify(vectors) == vectors.status.tolist()
    assert [one.status for one in space.compare(texts, vectors)] == vectors.status.tolist()


def test_a_text_that_holds_an_end_token_says_so(digits, tmp_path):
    digits.encode(["140", "10"], output=tmp_path / "v.npz")
    assert ss.Vectors.load(tmp_path / "v.npz").status.tolist() == ["holds_end_token", "recovered"]
    assert "eos_token_id" in ss.Status.HOLDS_END_TOKEN.message


def test_a_chat_answer_follows_the_template_and_ends_its_turn(chatty, tmp_path):
    conversation = [{"role": "system", "content": "x"}, {"role": "user", "content": "<|over|>"}]
    vectors = chatty.encode(["ok", "no"], prompts=["hi", conversation], chat=True)
    assert vectors.recovered.all() and vectors.chat
    spell = chatty.model.tokenizer.encode
    before = [257, *spell("u:hi"), 258, *spell("\n"), 257, *spell("a:")]
    logits = logits_after(chatty, vectors.z[0], before, spell("ok"))
    assert logits.argmax(axis=1).tolist() == [*spell("ok"), 258]
    others = ["hi", [{"role": "user", "content": "hi"}], spell("hi"), before]
    assert chatty.decode(vectors[0], prompts=others[:2]) == ["ok", "ok"]
    assert chatty.decode(vectors[0], prompts=others[2:]) == ["ok", "ok"]
    # The file holds the ids, so a template that has changed since does no harm.
    vectors.save(tmp_path / "v.npz")
    loaded = ss.Vectors.load(tmp_path / "v.npz")
    changed = ss.load_for(loaded, chat_folder(tmp_path, "other"))
    assert loaded.prompts == ["hi", conversation]
    assert changed.decode(loaded) == changed.decode(loaded, prompts=loaded.prompts) == ["ok", "no"]


def test_markers_in_plain_text_get_a_notice(chatty, caplog):
    with caplog.at_level(logging.WARNING):
        [sentence] = chatty.tokenize("a<|over|>")
    assert len(sentence.ids) == 9 and "--chat" in caplog.text
    chatty.wrap(np.zeros(chatty.dim), prompts="<|turn|>u:a", chat=True)
    assert "is spelled out in 1 of the prompts" in caplog.text


def test_likely_slips_with_prompts_get_a_notice(digits, caplog):
    vectors = digits.encode(["12", "3"], prompts=["0", "01"])
    digits.score(["12", "3"], vectors)
    assert not caplog.text
    digits.score(["0", "1"], vectors)
    assert "the prompts that the vectors were fitted with" in caplog.text
    started = digits.wrap(vectors.z, prompts=[4, 0], end=False)
    assert not started.end and started.framing.prompts[0].ids == (4, 0)


def test_a_damaged_prompt_in_a_file_is_refused(digits, tmp_path):
    digits.encode(["12", "3"], prompts=[[0], [1]], output=tmp_path / "v.npz")
    content = dict(np.load(tmp_path / "v.npz"))
    changes = ('"prompt": [0]', '"prompt": [{"a": 1}]'), ("[0, 1]", "[0, 2]"), ("[0, 1]", "[0]")
    for old, new in changes:
        framing = str(content["framing"]).replace(old, new)
        np.savez(tmp_path / "changed.npz", **content | {"framing": framing})
        with pytest.raises(ss.InputError, match=r"changed\.npz"):
            ss.Vectors.load(tmp_path / "changed.npz")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompts": ["0", "1", "2"]}, "3 prompts do not pair with 2 texts"),
        ({"prompts": []}, "0 prompts do not pair"),
        ({"prompts": ["0", "0" * 10]}, r"prompts\[1\] has 10 tokens, which leaves no room"),
        ({"prompts": "0", "chat": True}, "no chat template"),
        ({"prompts": [{"role": "user", "content": "0"}]}, "needs --chat"),
        ({"prompts": {"prompt": ["0", "1"]}}, "must be a list"),
        ({"prompts": pd.DataFrame({"0": ["0", "1"]})}, "not a whole table"),
        ({"prompts": {"input_ids": [0, 1]}}, "as in ..input_ids"),
        ({"prompts": np.array(3)}, "must be strings or token ids"),
        ({"prompts": pd.Series([0, 1])}, r"prompts\[0\] must be a string"),
        ({"prompts": ["0", None]}, r"prompts\[1\] is missing"),
        ({"prompts": [5]}, "token id 5 is outside"),
        ({"prompts": "0", "split": True}, "--split takes no"),
        ({"shared": True, "init": np.zeros((2, 60))}, "init must be one"),
        ({"max_norm": 0}, "max_norm must be"),
    ],
)
def test_bad_input_is_refused_before_any_fit(digits, tmp_path, options, cause):
    with pytest.raises(ss.InputError, match=cause):
        digits.encode(["1", "22"], output=tmp_path / "v.npz", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("prompts", "cause"),
    [(None, "needs prompts"), ([{"role": "user"}], "role and a content"), ("x" * 80, "no room")],
)
def test_bad_chats_are_refused(chatty, prompts, cause):
    with pytest.raises(ss.InputError, match=cause):
        chatty.encode("ok", prompts=prompts, chat=True)


@pytest.mark.parametrize(
    "options", [{}, {"shared": True}, slow({"solver": "cg"}), slow({"noise": 0.1})]
)
def test_a_cap_on_the_norm_holds_whether_or_not_the_text_fits(digits, options):
    free = digits.encode("0123", **options)
    cap = 0.7 * np.linalg.norm(free.z)
    loose, tight = (digits.encode("0123", max_norm=one, steps=40, **options) for one in (cap, 0.01))
    assert loose.recovered[0] and np.linalg.norm(loose.z) <= cap
    assert tight.margin[0] < 0.1 and np.linalg.norm(tight.z) <= 0.01
