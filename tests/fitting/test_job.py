import dataclasses
import itertools

import numpy as np
import optax
import pytest

import sentspace_jax as ss
from sentspace_jax.fitting.engine import Engine
from sentspace_jax.storage.framing import PLAIN, Framing, Prompt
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
        for finished, fields in real(engine, texts, begin):
            yield finished, fields
            rows.extend(texts[index].text_index for index in finished)
            if first and len(rows) >= 20:
                raise KeyboardInterrupt

    monkeypatch.setattr(Engine, "run", watched)
    return rows


@pytest.fixture
def output(tmp_path, fitted):
    path = tmp_path / "vectors.npz"
    path.write_bytes(b"an older output")
    with pytest.raises(KeyboardInterrupt):
        ss.load(digit_model()).encode(TEXTS, output=path, **OPTIONS)
    assert path.read_bytes() == b"an older output"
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


def test_replacing_the_vectors_of_other_texts_gets_a_notice(tmp_path, caplog):
    space, path, long = ss.load(digit_model()), tmp_path / "v.npz", "0123" * 5
    path.write_text("not vectors")
    for split in (True, False):
        space.encode(["01", long], split=split, output=path)
    assert not caplog.text
    assert space.decode(space.encode(["23"], output=path)) == ["23"]
    assert caplog.text.count("v.npz holds the vectors of other texts") == 1
    assert len(ss.Vectors.load(path)) == 1


def test_replacing_the_same_texts_under_other_prompts_or_models_gets_a_notice(tmp_path, caplog):
    space, path = ss.load(digit_model()), tmp_path / "v.npz"
    prompted = space.encode("01", prompts="2")
    for change, other in (
        ({}, None),
        ({"framing": PLAIN}, "other prompts"),
        ({"framing": Framing([Prompt("3", (4, 3))])}, "other prompts"),
        ({"fingerprint": "other"}, "another model"),
        ({"injection": prompted.injection | {"kind": "projection"}}, "another injection"),
    ):
        dataclasses.replace(prompted, **change).save(path)
        caplog.clear()
        space.encode("01", prompts="2", output=path)
        notice = f"{path} holds the vectors of {other}, and will be replaced"
        assert caplog.messages == [notice] * bool(other)
