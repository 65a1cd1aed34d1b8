import dataclasses
import subprocess
import sys

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.fit.objectives import Margin, measure_features
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.folder import save_model
from sentspace_jax.text.preprocessing import Preprocessing
from tests.helpers import digit_model
from tests.reference_decoder import ReferenceDecoder

TEXTS = ["The fox saw a boat.", "An owl fed two hens."]
SHORT = {"max_tokens": 11}


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


@pytest.mark.parametrize("solver", ["polyak", "adam", "cg"])
@pytest.mark.parametrize("objective", ["margin", "likelihood"])
def test_the_loss_and_margin_are_those_of_the_vector_returned(tiny, solver, objective):
    recipe = ss.make_recipe(solver=solver, objective=objective, steps=9)
    start = tiny.encode(TEXTS, recipe=recipe, steps=0, max_tokens=16)
    vectors = tiny.encode(TEXTS, recipe=recipe, max_tokens=16)
    network = tiny.model.network
    batch = ss.pad_tokens(list(map(tiny.model.tokenizer.encode, TEXTS)), start_id=1, end_id=2)
    for row, z in enumerate(vectors.z):
        tokens = take(batch, row)
        features = network.features(network.precompute(tokens.inputs), tiny.injection(z))
        expected = measure_features(recipe.objective, network.readout, features, tokens)
        np.testing.assert_allclose((vectors.loss[row], vectors.margin[row]), expected, 1e-3, 1e-3)
    assert (vectors.loss < start.loss).all()


def test_recovered_is_set_by_decoding_and_not_by_teacher_forcing(digits):
    # Each target wins narrowly, so ending at once is likelier than the whole sentence.
    z = np.zeros((12, 5), np.float32)
    z[np.arange(5), [0, 1, 2, 3, 4]] = 0.2
    z[0, 4] = 0.1
    greedy, beam = (digits.encode("0123", init=z.ravel(), steps=0, beam=k, **SHORT) for k in (1, 2))
    assert greedy.margin[0] == beam.margin[0] > 0
    assert greedy.recovered[0] and beam.status[0] == ss.Status.STEP_LIMIT
    assert digits.decode(beam) == digits.decode(greedy, beam=2) == [""]


@pytest.mark.parametrize(("fitted", "bleu"), [("1239", 63.0), ("12", 0.0)])
def test_a_longer_or_shorter_text_is_not_recovered(fitted, bleu):
    space = ss.load(digit_model(vocab_size=10))
    [result] = space.recover("123", init=space.encode(fitted, **SHORT), steps=0, **SHORT)
    assert (result.decoded, result.recovered) == (fitted, False)
    assert result.bleu == pytest.approx(bleu, abs=0.05)


def test_a_good_init_is_kept(digits):
    vectors = digits.encode(["012", "3"], **SHORT)
    again = digits.encode(["012", "3"], init=vectors, **SHORT)
    np.testing.assert_array_equal(again.z, vectors.z)
    assert again.recovered.all() and (again.evaluations <= 2).all()


def test_the_paper_recipe_runs_on_unless_asked_to_stop_early(digits):
    whole, early = (
        digits.encode("0123", recipe="paper", early_stop=stop, **SHORT) for stop in (None, True)
    )
    assert whole.recovered[0] and early.recovered[0] and whole.beam == 5
    assert whole.evaluations[0] > early.evaluations[0]
    assert whole.loss[0] < 1e-3 < early.loss[0]


def test_sentences_that_cannot_come_back_get_a_status_and_stop_no_other(digits):
    vectors = digits.encode(["01", "0" * 6, "0x", "3" * 5], max_tokens=5)
    assert vectors.status.tolist() == ["recovered", "too_long", "lossy_tokens", "recovered"]
    assert vectors.recovered.tolist() == [True, False, False, True]


@pytest.mark.parametrize(("gain", "status"), [(0.0, "converged"), (np.nan, "not_finite")])
def test_a_model_that_cannot_be_steered_says_why(gain, status):
    vectors = ss.load(digit_model(gain=gain)).encode("12", **SHORT)
    assert vectors.status.tolist() == [status]
    assert np.isfinite(vectors.z).all()


def test_no_texts_give_no_vectors(digits):
    vectors = digits.encode([], **SHORT)
    assert vectors.z.shape == (0, 60)
    assert digits.decode(vectors) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texts": ["17"]}, "token id 7 is outside the vocabulary of 5"),
        ({"max_tokens": 12}, "the model's 12 positions"),
        ({"texts": [None]}, r"texts\[0\] is missing"),
        ({"texts": b"12"}, "must be strings"),
        ({"texts": ["\ud800"]}, "not valid Unicode"),
        ({"recipe": "slow"}, "one of fast, paper"),
        ({"solver": "lbfgs"}, "one of polyak, adam, cg"),
        ({"objective": 3}, "objective must be"),
        ({"beam": 0}, "beam must be at least 1"),
        ({"steps": -1}, "steps must be at least 0"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"init": np.zeros((2, 60))}, "2 rows for 1 text"),
        ({"init": np.zeros((1, 7))}, r"shape \[N, 60\]"),
        ({"init": np.full(60, np.nan)}, "NaN"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_traced(options, message):
    space = ss.load(digit_model())
    space.tokenize("1")  # this model computes its readout, whose size is needed, with JAX
    with jax.no_tracing(True), pytest.raises(ss.InputError, match=message):
        space.encode(**{"texts": ["1"], **SHORT, **options})


def test_vectors_of_another_space_are_refused_by_name(tiny_folders):
    vectors = ss.load(tiny_folders[0], dim=64).encode([])
    with pytest.raises(
        ss.InputError, match=f"model {tiny_folders[0]} .* not for {tiny_folders[1]}"
    ):
        ss.load(tiny_folders[1], dim=64).decode(vectors)
    with pytest.raises(ss.InputError, match="dim was 64 and is now 128"):
        ss.load(tiny_folders[0]).decode(vectors)
    with pytest.raises(ss.InputError, match="projection_seed was 0 and is now 1"):
        ss.load(tiny_folders[0], dim=64, projection_seed=1).decode(vectors)
    assert ss.load_for(vectors).decode(vectors) == []


def test_a_lowercasing_model_shows_what_it_scored(tmp_path, bundled, caplog):
    model = bundled.model
    save_model(
        tmp_path, model.network, model.tokenizer, preprocessing=Preprocessing(lowercase=True)
    )
    [result] = ss.load(tmp_path).recover("Paris")
    assert (result.original, result.text, result.decoded) == ("Paris", "paris", "paris")
    assert "preprocessing changed 1 of 1" in caplog.text


@pytest.mark.parametrize("end", [False, True])
def test_the_scores_of_no_texts_say_whether_ends_were_asked_for(tiny, end):
    assert tiny.score([], end=end).end is end


def test_scores_agree_with_numpy(tiny, tiny_folders):
    texts = [*TEXTS, "é"]
    z = 0.1 * np.random.RandomState(0).standard_normal((3, 128))
    with pytest.raises(ss.InputError, match="has 31 tokens; the most is 20"):
        tiny.score([*texts, "#" * 30], max_tokens=20)
    scores = tiny.score(texts, z, max_tokens=20)
    expected = []
    for text, vector in zip(texts, z, strict=False):
        ids = tiny.model.tokenizer.encode(text)
        logits = ReferenceDecoder(tiny_folders[0]).logits(vector, [1, *ids])
        log_probs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        expected.append(log_probs[np.arange(len(ids) + 1), [*ids, 2]])
    np.testing.assert_allclose(scores.log_prob, [*map(sum, expected)], 1e-5)
    np.testing.assert_allclose(scores.perplexity[:3], [np.exp(-e.mean()) for e in expected], 1e-4)
    every = np.concatenate(expected)
    assert scores.total_perplexity == pytest.approx(np.exp(-every.mean()), 1e-4)
    assert scores.bits_per_byte == pytest.approx(-every.sum() / np.log(2) / 41, 1e-4)


def test_a_recipe_can_be_changed_field_by_field(digits):
    recipe = dataclasses.replace(ss.make_recipe(objective=Margin(lead=4.0)), safe_margin=3.0)
    vectors = digits.encode("012", recipe=recipe, **SHORT)
    assert vectors.margin[0] >= 3
    assert vectors.fitting["objective_settings"]["lead"] == 4


def test_importing_is_light_and_changes_nothing():
    script = """
import sys
import sentspace_jax as ss
from sentspace_jax.cli.main import build_parser
build_parser().format_help()
assert not {"jax", "numpy"} & set(sys.modules)
import jax, optax, orbax.checkpoint  # some versions define flags of their own
from absl import flags
before = dict(jax.config.values), set(flags.FLAGS)
for name in ss.__all__:
    getattr(ss, name)
assert (dict(jax.config.values), set(flags.FLAGS)) == before
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "call",
    [
        lambda: ss.load(None),
        lambda: ss.load_for("v.npz"),
        lambda: ss.make_recipe(objective=lambda target, rivals: target),
        lambda: ss.make_recipe(solver=type(ss.make_recipe().solver)),
        lambda: ss.make_recipe(early_stop="no"),
        lambda: ss.TrainingSettings.create(dtype="float16"),
    ],
)
def test_arguments_of_the_wrong_kind_are_refused(call):
    with pytest.raises(ss.InputError):
        call()


def test_a_row_that_was_never_fitted_gets_a_random_start_when_given_as_init():
    space = ss.load(digit_model())
    unfitted = space.encode("0123", max_tokens=2)
    again, fresh = (space.encode("0123", init=z, steps=0, max_tokens=7) for z in (unfitted, None))
    assert not unfitted.z.any() and fresh.z.any()
    np.testing.assert_array_equal(again.z, fresh.z)
