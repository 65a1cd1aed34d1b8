"""`export` refits a vector whose margin is too small for the other tool, or refuses it."""

import dataclasses

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.export import exporting, refitting
from sentspace_jax.export.refitting import refit
from sentspace_jax.models.transformer.checkpoint import HALF_PRECISION_MARGIN
from sentspace_jax.storage.tensors import read_tensors
from tests.export.test_files import read_gguf

TEXTS, PROMPTS = ["otter", "Hi"], ["Who?", "Say"]


@pytest.fixture(scope="module")
def space(sharp):
    return ss.load(sharp, site="block:0-2")


@pytest.fixture(scope="module")
def narrow(space):
    vectors = space.encode(TEXTS, margin=0.1)
    assert vectors.recovered.all() and vectors.margin.min() < HALF_PRECISION_MARGIN
    return vectors


def exported(vectors, folder, **options):
    ss.export_vectors(vectors, folder / "out", format="safetensors", overwrite=True, **options)
    return read_tensors(folder / "out")[0]["offsets"]


@pytest.mark.slow
def test_a_default_fit_is_exported_unchanged_and_without_its_model(space, tmp_path):
    vectors = dataclasses.replace(space.encode(TEXTS), model="/moved")
    assert (vectors.margin >= HALF_PRECISION_MARGIN).all()
    assert np.array_equal(exported(vectors, tmp_path), vectors.z)


@pytest.mark.parametrize(("flags", "least"), [([], HALF_PRECISION_MARGIN), (["--margin", "4"], 4)])
def test_narrow_vectors_are_refitted_and_their_file_stays(
    export, space, narrow, tmp_path, flags, least
):
    older = dataclasses.replace(narrow, weights_signature=None)
    status, said = export(older, "safetensors", *flags)
    assert status == 0 and "refitting 2 of 2" in said
    measured = space.wrap(read_tensors(tmp_path / "out")[0]["offsets"], TEXTS)
    assert measured.recovered.all() and (measured.margin >= least).all()
    assert np.array_equal(ss.Vectors.load("v.npz").z, narrow.z)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"prompts": PROMPTS, "chat": True},
        {"prompts": PROMPTS, "shared": True},
        {"prompts": PROMPTS, "end": False},
        {"beam": 3},
        {"max_norm": 30.0},
    ],
    ids=lambda options: list(options)[-1],
)
def test_a_refit_keeps_what_was_asked_of_the_fit(space, tmp_path, options):
    vectors = space.encode(TEXTS, margin=0.1, **options)
    z = exported(vectors, tmp_path)
    framing = {key: options[key] for key in options.keys() & {"prompts", "chat", "end", "beam"}}
    measured = space.wrap(z, TEXTS, **framing)
    assert measured.recovered.all() and (measured.margin >= HALF_PRECISION_MARGIN).all()
    assert np.linalg.norm(z, axis=1).max() <= options.get("max_norm", np.inf)


@pytest.mark.slow
def test_a_refit_stays_within_a_cap_on_the_size(space, narrow):
    cap = float(space.sizes(narrow).max())
    capped = dataclasses.replace(narrow, fitting=narrow.fitting | {"max_size": cap})
    free, held = (refit(space, vectors, 2.0).vectors for vectors in (narrow, capped))
    assert space.sizes(held).max() <= cap < space.sizes(free).max()


@pytest.mark.slow
def test_the_pieces_of_a_split_text_are_refitted(space, tmp_path):
    text = "Otters hum at the tide."
    vectors = space.encode([text], margin=0.1, split=True, max_tokens=8)
    z = exported(vectors, tmp_path)
    pieces = space.decode(z)
    assert len(pieces) > 1 and "".join(pieces) == text
    assert (space.wrap(z, pieces).margin >= HALF_PRECISION_MARGIN).all()


@pytest.mark.slow
def test_only_gguf_needs_the_margin_for_a_model_in_float32(narrow, tmp_path, monkeypatch):
    signature = narrow.weights_signature | {"half_precision": False}
    vectors = dataclasses.replace(narrow, weights_signature=signature)
    assert np.array_equal(exported(vectors, tmp_path), narrow.z)
    # This model has too few blocks for a control vector that says a text.
    monkeypatch.setattr(exporting.control_vector, "check_site", lambda site: None)
    row = int(narrow.margin.argmin())
    ss.export_vectors(vectors, tmp_path / "v.gguf", format="gguf", row=row)
    z = np.concatenate(list(read_gguf(tmp_path / "v.gguf")[1].values()))
    assert ss.load_for(narrow).wrap(z, TEXTS[row]).margin >= refitting.ROUNDED_WEIGHTS_MARGIN


def test_what_claims_no_text_is_exported_unchanged(space, narrow, tmp_path, caplog):
    assert np.array_equal(exported(narrow, tmp_path, as_is=True), narrow.z)
    assert np.array_equal(exported(space.wrap(narrow.z, TEXTS), tmp_path), narrow.z)
    fitting = narrow.fitting | {"objective": "Likelihood"}
    style = dataclasses.replace(narrow, z=narrow.z[:1], shared=True, fitting=fitting)
    style = dataclasses.replace(style, recovered=np.array([True, False]))
    style = dataclasses.replace(style, status=np.array(["recovered", "step_limit"]))
    assert np.array_equal(exported(style, tmp_path), style.z)
    assert "recovered" not in caplog.text


def test_a_fit_for_a_beam_is_narrow_unless_greedy_decoding_gives_its_text(narrow):
    vectors = dataclasses.replace(narrow, beam=5, margin=np.float32([-0.5, 0.5]))
    assert refitting.is_narrow(vectors, refitting.FLOAT32_MARGIN).tolist() == [True, False]


@pytest.mark.slow
def test_a_margin_that_cannot_be_reached_is_refused(export, narrow, tmp_path):
    status, said = export(narrow, "safetensors", "--margin", "10000", "--quiet")
    assert status == 2 and "--as-is" in said and said.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_file_that_appears_during_a_refit_is_kept(narrow, tmp_path, monkeypatch):
    output = tmp_path / "v.safetensors"

    def refit_while_a_file_appears(space, vectors, margin):
        output.write_text("another program's")
        return vectors, {}, []

    monkeypatch.setattr(refitting, "refit", refit_while_a_file_appears)
    with pytest.raises(ss.InputError, match="overwrite"):
        ss.export_vectors(narrow, output, format="safetensors")
    assert output.read_text() == "another program's"


def test_a_vector_that_has_lost_its_text_is_not_refitted_to_another(narrow, tmp_path):
    with pytest.raises(ss.InputError, match="decodes to other text"):
        exported(dataclasses.replace(narrow, z=narrow.z[::-1].copy()), tmp_path)


@pytest.mark.slow
def test_a_fit_for_a_style_is_warned_only_of_a_margin_that_it_asked_for(space, caplog):
    fit = {"prompts": PROMPTS, "shared": True, "objective": "likelihood", "steps": 1}
    assert "step_limit" in space.encode(TEXTS, **fit).status
    assert "margin" not in caplog.text
    space.encode(TEXTS, **fit, margin=HALF_PRECISION_MARGIN)
    assert "ran out of steps at a margin of 1" in caplog.text
