"""Multiples and sums of `Vectors`, which need no model."""

import dataclasses
import operator

import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.storage.prompts import StoredPrompt, StoredPrompts
from sentspace_jax.storage.provenance import Provenance
from tests.other_vectors import control_vector, normal

WIDTH = 4
DEPTH = 6
CHAT = StoredPrompts(end_of_turn=9)


def plain(blocks=(2,), rows=1, seed=0, fingerprint="f" * 64, **injection):
    """Returns vectors that stand for no text, as `wrap` does."""
    site = f"block:{'+'.join(map(str, sorted(blocks)))}"
    injection = {"kind": "identity", "dim": WIDTH * len(blocks), "site": site} | injection
    z = normal(rows, injection["dim"], seed=seed)
    return ss.Vectors.unfitted(z, Provenance("o/m", fingerprint, injection, "r"), 1, 8)


def fitted(prompt=None, seed=0, **options):
    vectors = plain(seed=seed, **options)
    rows = len(vectors)
    stored = [StoredPrompt(prompt, (0, len(prompt)))] * rows if prompt else None
    return dataclasses.replace(
        vectors,
        recovered=np.ones(rows, bool),
        status=np.full(rows, "recovered"),
        margin=np.ones(rows, np.float32),
        loss=np.ones(rows, np.float32),
        evaluations=np.full(rows, 7),
        text_checksum=np.arange(1, rows + 1, dtype=np.uint32) + 100 * seed,
        fitting={"steps": 100, "start_id": 0},
        framing=StoredPrompts(stored),
    )


def learned(framing=None, rows=1, **options):
    fitting = {"method": "learn", "start_id": 0, "report": {"kl": 0.1}}
    return dataclasses.replace(
        plain(**options), fitting=fitting, framing=framing or StoredPrompts()
    )


def style(rows=1, seed=0, **options):
    pairs = fitted("Why?", seed, rows=3, **options)
    fitting = pairs.fitting | {"objective": "Likelihood"}
    return dataclasses.replace(pairs, z=pairs.z[:1], shared=True, fitting=fitting)


def prompted(**options):
    return fitted("Who is it?", **options)


def at_every_block(vectors):
    """Returns the offsets [N, DEPTH, WIDTH] that a model would add."""
    blocks = [int(block) for block in vectors.injection["site"].removeprefix("block:").split("+")]
    offsets = np.zeros((len(vectors), DEPTH, WIDTH))
    offsets[:, blocks] = vectors.z.reshape(len(vectors), -1, WIDTH)
    return offsets


TERMS = st.builds(
    lambda make, **options: make(**options),
    st.sampled_from([plain, fitted, prompted, learned, style]),
    blocks=st.sets(st.integers(0, DEPTH - 1), min_size=1),
    rows=st.sampled_from([1, 3]),
    seed=st.integers(0, 2),
)
FACTORS = st.sampled_from([0, -1, 0.5, np.float32(-2.5), np.int64(3)])


@given(terms=st.lists(st.tuples(FACTORS, TERMS), min_size=1, max_size=4))
def test_any_combination_adds_its_offsets_claims_nothing_and_is_saved(tmp_path_factory, terms):
    before = [vectors.z.copy() for _, vectors in terms]
    path = tmp_path_factory.getbasetemp() / "combination.npz"
    sum(factor * vectors for factor, vectors in terms).save(path)
    total = ss.Vectors.load(path)

    wanted = sum(factor * at_every_block(vectors) for factor, vectors in terms)
    np.testing.assert_allclose(at_every_block(total), wanted, atol=1e-5)
    assert not total.recovered.any() and np.isnan([total.margin, total.loss]).all()
    assert not total.blank.any() and not total.never_fitted.any()
    assert "report" not in total.fitting and "recovered" not in repr(total)
    assert all(np.array_equal(z, vectors.z) for z, (_, vectors) in zip(before, terms, strict=True))


@given(TERMS, TERMS)
def test_the_order_of_two_terms_does_not_matter(a, b):
    first = a + b
    second = b + a
    assert np.array_equal(first.z, second.z) and np.array_equal((a - b).z, (-b + a).z)
    for name in ("framing", "injection", "is_learned", "is_style", "has_texts", "shared"):
        assert getattr(first, name) == getattr(second, name)


def test_each_spelling_of_a_multiple():
    vectors = fitted(rows=2)
    halves = vectors * 0.5, np.float64(0.5) * vectors, np.array(0.5) * vectors, vectors / 2
    for half in (*halves, -(vectors * np.float32(-0.5)), 0 - vectors / -2):
        assert half.z.dtype == np.float32 and np.array_equal(half.z, vectors.z / 2)
        assert half.status.tolist() == ["changed"] * 2
    assert 1 * vectors is vectors / 1 is sum([vectors]) is vectors


@pytest.mark.parametrize(
    "number", [True, np.True_, np.nan, -np.inf, 1e39, 10**400, "2", None, 1j, np.ones(4), plain()]
)
def test_a_bad_strength_is_refused(number):
    with pytest.raises(ss.InputError, match="strength") as refusal:
        number * plain()
    assert "\n" not in str(refusal.value)


def test_overflow_and_division_by_zero_are_refused():
    large = dataclasses.replace(plain(), z=np.full((1, WIDTH), 3e38, np.float32))
    for other, operation in ((large, operator.add), (0.5, operator.truediv)):
        with pytest.raises(ss.InputError, match="too large for float32"):
            operation(large, other)
    with pytest.raises(ss.InputError, match="divided by 0"):
        large / 0


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (plain(fingerprint="e" * 64), "across models"),
        (plain(site="first:2"), "different ways"),
        (plain(site="prefix:1"), "different ways"),
        (plain((3,), kind="projection", dim=2), "different ways"),
        (plain(dim=8), "width"),
        (plain(rows=2), "as many on both sides"),
        (np.ones(WIDTH), "space.wrap"),
        (1, "only to Vectors"),
        (False, "only to Vectors"),
    ],
)
def test_terms_that_do_not_suit_each_other_are_refused(other, cause):
    for terms in ((plain(rows=3), other), (other, plain(rows=3))):
        with pytest.raises(ss.InputError, match=cause):
            operator.sub(*terms)


def test_a_row_that_was_never_fitted_gets_no_vector():
    vectors = fitted(rows=2)
    vectors.z[1] = vectors.evaluations[1] = vectors.recovered[1] = 0
    vectors.status[1] = "too_long"
    for result in (0 * vectors, vectors + learned(), plain(rows=2) - vectors):
        assert result.status.tolist() == ["changed", "too_long"]
        assert result.blank.tolist() == [False, True]
        with pytest.raises(ss.InputError, match="no vector was fitted"):
            result.check_fitted("vectors")
    for other, term in ((fitted(rows=2, seed=1), vectors), (plain(rows=3), vectors[1])):
        with pytest.raises(ss.InputError, match="no vector was fitted"):
            other + term


def test_the_term_that_says_most_decides_how_a_sum_is_prompted():
    brief = dataclasses.replace(CHAT, system="Be brief.")
    terse = dataclasses.replace(CHAT, chat_template_kwargs={"terse": True})
    both = learned(brief) + learned(terse, seed=1) + plain()
    assert both.is_learned and both.chat
    assert (both.framing.system, both.framing.chat_template_kwargs) == (
        "Be brief.",
        {"terse": True},
    )

    edited = prompted(rows=2) + learned(brief)
    assert edited.prompts == ["Who is it?"] * 2 and edited.has_texts and not edited.is_style
    assert (prompted() + plain(rows=3)).prompts == ["Who is it?"] * 3
    assert (prompted() + prompted(seed=1)).prompts == ["Who is it?"]
    assert not (prompted() + prompted(seed=1)).has_texts
    assert (prompted() + fitted("Why?")).prompts is None
    styles = style() + style(seed=1)
    assert styles.is_style and not styles.is_learned and styles.prompts == ["Why?"] * 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"end_of_turn": None, "system": ""}, "for a chat"),
        ({"system": "Be long."}, "system messages"),
        ({"chat_template_kwargs": {"terse": False}}, "chat_template_kwargs"),
    ],
)
def test_a_sum_that_could_be_prompted_in_two_ways_is_refused(changes, cause):
    framing = dataclasses.replace(CHAT, system="Be brief.", chat_template_kwargs={"terse": True})
    with pytest.raises(ss.InputError, match=cause):
        learned(framing) + learned(dataclasses.replace(framing, **changes))


def test_imported_vectors_are_added_where_their_site_is_known(tmp_path):
    def imported(layer, hint="llama"):
        return ss.Vectors.load(control_vector(tmp_path / "v.gguf", {layer: normal(WIDTH)}, hint))

    own = learned(CHAT)
    total = imported(3) / 2 + own
    total.save(tmp_path / "v.npz")
    assert total.provenance[:2] == own.provenance[:2] and total.is_learned and total.chat
    assert np.array_equal(total.z[0], [*own.z[0], *normal(WIDTH) / 2])

    foreign = imported(3) + imported(1)
    assert not foreign.has_space and foreign.origin.model_hint == "llama"
    assert foreign.injection["site"] == "block:2+4"
    with pytest.raises(ss.InputError, match="'llama' and a 'gpt2' model"):
        foreign + imported(1, "gpt2")

    np.save(tmp_path / "v.npy", normal(WIDTH))
    array = ss.Vectors.load(tmp_path / "v.npy")
    assert np.array_equal((array + array).z, 2 * array.z)
    with pytest.raises(ss.InputError, match="at which site"):
        own + array


@pytest.mark.parametrize("combine", [sum, ss.Vectors.concatenate])
def test_no_export_replaces_the_file_of_any_term_or_part(combine, tmp_path):
    paths = tmp_path / "a", tmp_path / "b"
    for seed, path in enumerate(paths):
        plain(seed=seed).save(path)
    combined = combine([ss.Vectors.load(path) for path in paths])
    for path in paths:
        with pytest.raises(ss.InputError, match="would overwrite the input"):
            ss.export_vectors(combined, path, format="safetensors", overwrite=True)
