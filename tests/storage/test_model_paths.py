"""A vector file finds its local model, and does not say where that is."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.storage.model_paths import name_to_store


@pytest.fixture
def project(tiny_folders, tmp_path, monkeypatch):
    """A folder with a model and its vectors, of a user who has used no other model."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    project = tmp_path / "project"
    space = ss.load(shutil.copytree(tiny_folders[0], project / "models/m"))
    (project / "runs").mkdir()
    space.wrap(np.ones(space.dim)).save(project / "runs/v.npz")
    return project


def model_of(path):
    return Path(ss.load_for(ss.Vectors.load(path)).model.name)


def test_the_file_holds_only_the_way_to_its_model(project, tmp_path):
    metadata = str(np.load(project / "runs/v.npz")["metadata"])
    assert '"../models/m"' in metadata and tmp_path.name not in metadata


def test_a_project_that_is_passed_on_whole_finds_its_model(project, tmp_path):
    shutil.rmtree(tmp_path / "state")
    moved = project.rename(tmp_path / "theirs")
    assert model_of(moved / "runs/v.npz") == moved / "models/m"


@pytest.mark.parametrize("has_namesake", [False, True])
def test_a_file_that_is_moved_finds_a_model_that_is_not(
    project, tmp_path, tiny_folders, has_namesake
):
    (tmp_path / "other/runs").mkdir(parents=True)
    if has_namesake:
        shutil.copytree(tiny_folders[1], tmp_path / "other/models/m")
    moved = (project / "runs/v.npz").rename(tmp_path / "other/runs/v.npz")
    assert model_of(moved) == project / "models/m"


def test_a_copy_of_the_model_that_is_gone_again_does_not_hide_it(project, tmp_path):
    copy = ss.load(shutil.copytree(project / "models/m", tmp_path / "node/m"))
    copy.wrap(np.ones(copy.dim)).save(tmp_path / "node/v.npz")
    shutil.rmtree(tmp_path / "node")
    assert model_of((project / "runs/v.npz").rename(tmp_path / "v.npz")) == project / "models/m"


def test_a_model_that_has_moved_must_be_named(project):
    (project / "models").rename(project / "elsewhere")
    vectors = ss.Vectors.load(project / "runs/v.npz")
    with pytest.raises(ss.InputError, match="if that model has moved, name it"):
        ss.load_for(vectors)
    assert ss.load_for(vectors, project / "elsewhere/m").dim == vectors.z.shape[1]


@pytest.mark.parametrize(
    ("model", "beside", "stored"),
    [
        ("/data/secret/m", "/scratch/runs", "./m"),
        ("/people/ann/secret/m", "/people/shared", "./m"),
        ("/people/ann/models/m", "/people/ann/runs", "../models/m"),
        ("owner/name", "/scratch", "owner/name"),
    ],
)
def test_a_way_that_would_spell_out_the_path_is_not_stored(monkeypatch, model, beside, stored):
    monkeypatch.setenv("HOME", "/people/ann")
    assert name_to_store(model, "fingerprint", Path(beside)) == stored
