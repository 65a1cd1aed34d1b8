import dataclasses
import itertools
import shutil

import numpy as np
import optax
import pytest

import sentspace_jax as ss
from sentspace_jax.engine.engine import Engine
from sentspace_jax.jobs import job
from sentspace_jax.storage.job_folder import JobFolder
from tests.helpers import digit_model

TEXTS = ["".join(digits) for digits in itertools.product("0123", repeat=3)]
OPTIONS = {"max_tokens": 11, "batch_size": 4}


@pytest.fixture
def fitted(monkeypatch):
    """The rows fitted so far. The first job is interrupted once it has finished 20."""
    rows = []
    real = Engine.run

    def watched(engine, texts, begin):
        first = not rows
        for finished in real(engine, texts, begin):
            yield finished
            if finished:
                rows.extend(texts[index].text_index for index in finished.indices)
            if first and len(rows) >= 20:
                raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "run", watched)
    return rows


@pytest.fixture
def output(tmp_path, fitted):
    path = tmp_path / "vectors.npz"
    path.write_bytes(b"an older output")
    with pytest.raises(KeyboardInterrupt):
        ss.load(digit_model()).encode(TEXTS, output=path, overwrite=True, **OPTIONS)
    assert path.read_bytes() == b"an older output"
    path.unlink()
    return path


def resume(output):
    space = ss.load(digit_model())
    vectors = space.encode(TEXTS, output=output, **OPTIONS)
    assert space.decode(ss.Vectors.load(output)) == TEXTS
    assert vectors.recovered.all() and vectors.evaluations.all()
    assert list(output.parent.iterdir()) == [output]


def test_resuming_fits_every_sentence_exactly_once(output, fitted):
    assert 20 <= len(fitted) < len(TEXTS)
    resume(output)
    assert sorted(fitted) == list(range(len(TEXTS)))


def test_only_cut_and_altered_records_are_redone(output, fitted):
    journal = output.with_name("vectors.npz.partial") / "rows.bin"
    content = bytearray(journal.read_bytes()[:-7])
    content[20] ^= 0xFF
    journal.write_bytes(content)
    redone = [fitted[0], fitted[-1]]
    resume(output)
    assert sorted(fitted) == sorted([*range(len(TEXTS)), *redone])


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"beam": 2}, "beam was 1 and is now 2"),
        ({"texts": ["1", *TEXTS[1:]]}, "input was"),
        ({"init": np.zeros(60)}, "init was None"),
        ({"solver": optax.sgd(0.1)}, "solver was Polyak and is now OptaxSolver"),
    ],
)
def test_a_changed_job_is_refused_and_loses_nothing(output, fitted, change, named):
    with pytest.raises(ss.InputError, match=named):
        ss.load(digit_model()).encode(output=output, **{"texts": TEXTS, **OPTIONS, **change})
    resume(output)
    assert len(fitted) == len(TEXTS)


def test_a_job_resumes_under_another_plan(output, fitted):
    space = ss.load(digit_model(), plan={"streams": 1, "evaluations_per_visit": 1})
    assert space.decode(space.encode(TEXTS, output=output, **OPTIONS)) == TEXTS
    assert len(fitted) == len(TEXTS)


def test_changed_weights_are_refused(output):
    model = digit_model()
    other = type(model)(**vars(model) | {"fingerprint": "another"})
    with pytest.raises(ss.InputError, match="model was digits and is now another"):
        ss.load(other).encode(TEXTS, output=output, **OPTIONS)


def test_a_second_run_on_one_output_is_refused(output):
    partial = output.with_name("vectors.npz.partial")
    with JobFolder(partial).locked(), pytest.raises(ss.InputError, match="another run is using"):
        resume(output)


def test_overwriting_resumes_the_same_job_and_discards_another(output, fitted):
    space, done = ss.load(digit_model()), len(fitted)
    other = shutil.copytree(output.parent, output.parent / "other") / output.name
    space.encode(TEXTS, output=output, overwrite=True, **OPTIONS)
    assert len(fitted) == len(TEXTS) > done
    space.encode(TEXTS, output=other, overwrite=True, seed=1, **OPTIONS)
    assert len(fitted) == 2 * len(TEXTS)


def test_a_retuned_recipe_is_refused_within_a_release_and_taken_over_by_the_next(
    output, fitted, monkeypatch
):
    space, retuned = ss.load(digit_model()), dataclasses.replace(ss.make_recipe(), round_length=5)
    with pytest.raises(ss.InputError, match="round_length was 6 and is now 5"):
        space.encode(TEXTS, output=output, recipe=retuned, **OPTIONS)
    monkeypatch.setattr(job, "VERSION", "99.0")
    vectors = space.encode(TEXTS, output=output, recipe=retuned, **OPTIONS)
    assert sorted(fitted) == list(range(len(TEXTS)))
    [earlier] = vectors.fitting["earlier_recipes"]
    assert (earlier["round_length"], vectors.fitting["round_length"]) == (6, 5)


@pytest.mark.parametrize("options", [{}, {"prompts": "2", "end": False}, {"shared": True}])
def test_a_finished_job_finds_its_work_done(tmp_path, monkeypatch, options):
    space, path = ss.load(digit_model()), tmp_path / "v.npz"
    first, content = space.encode(["01"], output=path, **options), path.read_bytes()
    monkeypatch.delattr(Engine, "problem")
    again = space.encode(["01"], output=path, **options)
    np.testing.assert_equal(vars(again), vars(first))
    assert path.read_bytes() == content and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"texts": ["02"]}, "the texts differ"),
        ({"lines": [7]}, "other lines"),
        ({"steps": 1}, "steps was 1000 and is now 1"),
        ({"margin": 1}, "safe_margin was 0.1 and is now 1"),
        ({"seed": 1}, "seed was 0"),
        ({"prompts": "2"}, "prompts was None"),
        ({"split": True}, "split was False"),
        ({"shared": True}, "shared was None"),
        ({"max_tokens": 9}, "max_tokens was"),
        ({"init": np.zeros(60)}, "init was None"),
    ],
)
def test_another_job_does_not_replace_finished_vectors(tmp_path, change, named):
    space, path = ss.load(digit_model()), tmp_path / "v.npz"
    space.encode(["01"], output=path)
    content = path.read_bytes()
    with pytest.raises(ss.InputError, match=f"already exists.*{named}.*--overwrite"):
        space.encode(**{"texts": ["01"], "output": path} | change)
    assert path.read_bytes() == content and list(tmp_path.iterdir()) == [path]


def test_vectors_that_were_changed_are_not_taken_for_the_jobs(tmp_path):
    space, path = ss.load(digit_model()), tmp_path / "v.npz"
    vectors = space.encode(["01"], output=path)
    dataclasses.replace(vectors, z=-vectors.z).save(path)
    with pytest.raises(ss.InputError, match="not as encode wrote it"):
        space.encode(["01"], output=path)
    assert space.decode(space.encode(["01"], output=path, overwrite=True)) == ["01"]


def test_a_file_that_appears_during_the_job_is_kept_and_so_is_the_work(tmp_path, monkeypatch):
    space, path, real = ss.load(digit_model()), tmp_path / "v.npz", Engine.run

    def intruding(*given):
        path.write_text("someone else's")
        return real(*given)

    with monkeypatch.context() as patch, pytest.raises(ss.InputError, match="appeared while"):
        patch.setattr(Engine, "run", intruding)
        space.encode(["01"], output=path)
    assert path.read_text() == "someone else's"
    monkeypatch.delattr(Engine, "problem")
    assert space.encode(["01"], output=path, overwrite=True).recovered.all()
