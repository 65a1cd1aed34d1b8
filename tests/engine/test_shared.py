import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.engine.shared import SharedFit
from sentspace_jax.jobs import shared_fit
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.storage import snapshot
from tests.helpers import digit_model, digit_vector, slow

# Each text begins where the one before it has ended, so that one vector can hold them all.
TEXTS, PROMPTS = ["01", "3", "2", "33"], ["", "000", "00000", "0000000"]
SLOWLY = {"prompts": PROMPTS, "shared": True, "solver": ss.Adam(0.005), "batch_size": 2}


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


def test_one_vector_gives_each_prompt_its_own_text(bundled, tmp_path):
    texts, prompts = ["a whale.", "seven", "word " * 300], ["The biggest is", "How many?", "Say"]
    bundled.encode(texts, prompts=prompts, shared=True, output=tmp_path / "v.npz")
    vectors = ss.Vectors.load(tmp_path / "v.npz")
    assert vectors.z.shape == (1, bundled.dim) and len(vectors) == 1 and vectors[0] is vectors
    assert vectors.status.tolist() == ["recovered", "recovered", "too_long"]
    assert vectors.margin[:2].min() >= 0.1
    assert bundled.decode(vectors)[:2] == texts[:2]
    assert bundled.verify(vectors) == vectors.status.tolist()
    assert bundled.decode(vectors, prompts=prompts[1::-1]) == texts[1::-1]
    with pytest.raises(ss.InputError, match="the vectors' 3 prompts do not pair with 2 texts"):
        bundled.score(texts[:2], vectors)


@pytest.mark.parametrize("texts", [None, ["123", "0", "3"]])
def test_one_array_for_several_prompts_is_wrapped_as_shared(digits, tmp_path, texts):
    z = digit_vector("0123")
    digits.wrap(z, texts, prompts=["0", "00", "000"]).save(tmp_path / "v.npz")
    vectors = ss.Vectors.load(tmp_path / "v.npz")
    assert vectors.shared and vectors.z.tolist() == [z.tolist()]
    assert digits.decode(vectors) == ["123", "23", "3"]
    assert vectors.recovered.tolist() == [bool(texts), False, bool(texts)]
    with pytest.raises(ss.InputError, match="one row"):
        vectors[vectors.recovered]
    assert [*vectors] == [vectors]


def test_the_batch_size_does_not_change_the_fit(digits):
    small, large = (digits.encode(TEXTS, **SLOWLY | {"batch_size": size}) for size in (2, 4))
    assert small.recovered.all() and digits.decode(small) == TEXTS
    np.testing.assert_allclose(small.z, large.z, atol=1e-5)


def test_the_pairs_are_one_loss(digits):
    """Pairs that ask for different things at one place get the majority's, and a verdict each."""
    vectors = digits.encode(["1", "2", "1"], shared=True, objective="likelihood", solver="cg")
    assert vectors.recovered.tolist() == [True, False, True]
    assert np.exp(-vectors.loss) == pytest.approx([2 / 3, 1 / 3, 2 / 3], abs=0.02)


@pytest.mark.parametrize(
    "options", [{"beam": 3}, slow({"precision": "bfloat16"}), slow({"end": False})]
)
def test_other_recipes_share_too(digits, options):
    vectors = digits.encode(TEXTS, prompts=PROMPTS, shared=True, **options)
    assert vectors.recovered.all() and set(digits.verify(vectors)) == {"recovered"}


@pytest.fixture
def steps(monkeypatch):
    """The evaluations that were made. The first job is interrupted at its fourth."""
    made, real = [], SharedFit._step

    def watched(fit, state):
        made.append(int(state.fit.evaluations))
        if len(made) == 4:
            raise KeyboardInterrupt
        return real(fit, state)

    monkeypatch.setattr(SharedFit, "_step", watched)
    return made


@pytest.fixture
def output(digits, steps, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        digits.encode(TEXTS, output=tmp_path / "v.npz", **SLOWLY)
    return tmp_path / "v.npz"


def test_an_interrupted_fit_goes_on_as_if_it_never_was(digits, steps, output):
    resumed = digits.encode(TEXTS, output=output, **SLOWLY)
    assert steps == [0, 1, 2, 3, *range(3, resumed.evaluations[0])] and len(steps) > 5
    np.testing.assert_array_equal(resumed.z, digits.encode(TEXTS, **SLOWLY).z)
    assert list(output.parent.iterdir()) == [output]


def test_an_interrupted_fit_leaves_its_best_vector_without_a_verdict(digits, steps, tmp_path):
    options = SLOWLY | {"prompts": [*PROMPTS, "1"], "lines": [2, 3, 5, 8, 9], "max_tokens": 3}
    with pytest.raises(KeyboardInterrupt) as raised:
        digits.encode([*TEXTS, "0000"], output=tmp_path / "v.npz", **options)
    path = tmp_path / "v.npz.partial/best.npz"
    assert raised.value.__notes__ == [f"the best vector so far is in {path}"]
    best = ss.Vectors.load(path)
    assert best.status.tolist() == ["running"] * 4 + ["too_long"] and not best.recovered.any()
    assert np.isnan(best.margin).all() and best.line.tolist() == options["lines"]
    assert best.shared and best.evaluations.tolist() == [3, 3, 3, 3, 0]
    stopped = digits.encode([*TEXTS, "0000"], steps=2, **options)
    np.testing.assert_array_equal(best.z, stopped.z)
    assert digits.decode(best) == digits.decode(stopped)


def test_the_best_vector_is_no_start_for_the_job_that_replaces_it(digits, output):
    path = output.with_name("v.npz.partial") / "best.npz"
    with pytest.raises(ss.InputError, match="replace its own start"):
        digits.encode(TEXTS, output=output, overwrite=True, init=ss.Vectors.load(path), **SLOWLY)
    assert path.exists()


def test_another_job_takes_the_best_vector_away_at_once(digits, output, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(SharedFit, "_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        digits.encode(TEXTS, output=output, overwrite=True, seed=1, **SLOWLY)
    assert not list(output.parent.rglob("best.npz"))


def test_progress_and_the_saved_vector_move_at_each_step(bundled, tmp_path, monkeypatch):
    """Most of these evaluations use a shortlist. A kill would leave what is on the disk here."""
    shown = []
    saved = []
    real = shared_fit.progress_bar

    def watched(*given, **options):
        bar = real(*given, **options)

        def update(count):
            bar.n += count
            shown.append((bar.n, bar.total, bar.postfix))
            saved.extend(ss.Vectors.load(path) for path in tmp_path.rglob("best.npz"))

        bar.update = update
        return bar

    monkeypatch.setattr(shared_fit, "progress_bar", watched)
    monkeypatch.setattr(snapshot, "_SECONDS_BETWEEN_SAVES", -1)
    texts = ["a whale.", "seven"]
    options = {"prompts": ["The biggest is", "How many?"], "shared": True, "steps": 4}
    bundled.encode(texts, output=tmp_path / "v.npz", progress=True, **options)
    steps, totals, lines = zip(*shown, strict=True)
    assert steps[:3] == (1, 2, 3) and steps[-1] == 4 and set(totals) == {4}
    assert len(set(lines[:3])) == 3
    start, _, third, *_ = (bundled.score(texts, best).log_prob.sum() for best in saved)
    assert third > start + 10


@pytest.mark.parametrize(
    "change", [{"prompts": PROMPTS[::-1]}, {"shared": False}, {"end": False}, {"margin": 1}]
)
def test_another_job_leaves_its_work_alone(digits, output, change):
    with pytest.raises(ss.InputError, match=f"cannot resume.*{min(change)}"):
        digits.encode(TEXTS, output=output, **SLOWLY | change)


def test_a_damaged_snapshot_starts_again(digits, steps, output, caplog):
    path = output.with_name("v.npz.partial") / "rows.bin"
    path.write_bytes(path.read_bytes()[:-100])
    assert digits.encode(TEXTS, output=output, **SLOWLY).recovered.all()
    assert steps[4] == 0 and "starting again" in caplog.text


def test_blocks_below_the_site_are_not_part_of_an_evaluation(tiny_llama, monkeypatch):
    traced, real = [], Transformer.precompute
    space = ss.load(tiny_llama)
    assert space.plan.keep_precomputed and space.preconditioner
    monkeypatch.setattr(Transformer, "precompute", lambda *given: traced.append(0) or real(*given))
    fit, counts = SharedFit._step, []

    def watched(*given):
        before, state = len(traced), fit(*given)
        counts.append(len(traced) - before)
        return state

    monkeypatch.setattr(SharedFit, "_step", watched)
    vectors = space.encode(["a", "b"], prompts=["x", "yz"], shared=True, end=False)
    assert vectors.recovered.all() and traced and not any(counts)
