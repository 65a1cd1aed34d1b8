"""The rule for outputs, where it is decided."""

import dataclasses
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.neurons import recovery_page
from sentspace_jax.storage.outputs import (
    ROW_SUFFIXES,
    check_file_output,
    check_folder_output,
)
from tests.helpers import digit_model, digit_vector


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def vectors():
    return ss.load(digit_model()).wrap(digit_vector("01"))


@pytest.mark.parametrize("name", ["r.jsonl", "R.CSV", "rows", "rate-0.5", "a.b.tsv", "/dev/null"])
def test_a_name_that_suits_the_rows_or_says_nothing_is_taken(name):
    assert check_file_output(name, ROW_SUFFIXES) == Path(name)


@pytest.mark.parametrize("name", ["r.xlsx", "r.txt", "r.npz", "r.jsonl.gz", "r.h5", "r.7z"])
def test_a_name_of_another_format_is_refused(name):
    with pytest.raises(ss.InputError, match=r"end its name in \.jsonl"):
        check_file_output(name, ROW_SUFFIXES, overwrite=True)


def test_a_file_that_exists_needs_overwrite_also_behind_a_link():
    Path("r.csv").write_text("mine")
    Path("link.csv").symlink_to("r.csv")
    for name in ("r.csv", "link.csv"):
        with pytest.raises(ss.InputError, match=r"already exists.*--overwrite"):
            check_file_output(name, ROW_SUFFIXES)
        assert check_file_output(name, ROW_SUFFIXES, overwrite=True) == Path(name)


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_never_replaced_under_any_name(link):
    Path("in.csv").write_text("mine")
    link("in.csv", "other.csv")
    with pytest.raises(ss.InputError, match="would overwrite the input"):
        check_file_output("other.csv", ROW_SUFFIXES, overwrite=True, inputs=[None, "in.csv"])


@pytest.mark.parametrize(
    "name", ["config.json", "tokenizer.json", "generation_config.json", "blob"]
)
def test_a_model_is_never_replaced(tiny_llama, name):
    model = shutil.copytree(tiny_llama, Path("model"))
    shutil.copy(model / "model.safetensors", model / "blob")
    with pytest.raises(ss.InputError, match="a model's file"):
        check_file_output(model / name, ROW_SUFFIXES, overwrite=True)
    with pytest.raises(ss.InputError, match="holds a model"):
        check_folder_output(model, ["rows.jsonl"], overwrite=True)
    assert check_file_output(model / "scores.json", ROW_SUFFIXES)


def test_a_folder_must_be_empty_or_the_jobs_own_or_be_overwritten():
    Path("out").mkdir()
    assert check_folder_output("out", ["rows.jsonl"]) == Path("out")
    Path("out/rows.jsonl").write_text("mine")
    with pytest.raises(ss.InputError, match="is not empty"):
        check_folder_output("out", ["rows.jsonl"])
    for permission in ({"overwrite": True}, {"is_same_job": True}):
        assert check_folder_output("out", ["rows.jsonl"], **permission) == Path("out")
        with pytest.raises(ss.InputError, match="would overwrite the input"):
            check_folder_output("out", ["rows.jsonl"], inputs=["out/rows.jsonl"], **permission)


@pytest.mark.parametrize("name", ["results.csv", "model.GGUF", "corpus.txt"])
def test_a_new_folder_is_not_named_like_a_file(name):
    with pytest.raises(ss.InputError, match="this output is a folder"):
        check_folder_output(name, [], overwrite=True)
    check_folder_output("wiki.en", [])
    Path(name).mkdir()  # as an earlier release allowed, and its work must still resume
    check_folder_output(name, [])


def test_save_replaces_a_vector_file_and_no_other(vectors):
    vectors.save("v.npz")
    dataclasses.replace(vectors, z=-vectors.z).save("v.npz")
    assert ss.Vectors.load("v.npz").z.min() == -5
    np.savez("arrays.npz", z=vectors.z)
    Path("thesis").write_text("mine")
    for name in ("arrays.npz", "thesis"):
        content = Path(name).read_bytes()
        with pytest.raises(ss.InputError, match="is no vector file"):
            vectors.save(name)
        assert Path(name).read_bytes() == content
    with pytest.raises(ss.InputError, match=r"end its name in \.npz"):
        vectors.save("v.npy")


def test_encode_never_replaces_the_file_of_its_starts(vectors):
    vectors.save("v.npz")
    with pytest.raises(ss.InputError, match="would overwrite the input"):
        ss.load(digit_model()).encode(
            "01", init=ss.Vectors.load("v.npz"), output="v.npz", overwrite=True
        )


def test_a_tilde_is_the_home_folder(vectors, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Path("home").mkdir()
    vectors.save("~/v.npz")
    assert len(ss.Vectors.load("~/v.npz")) == 1
    assert check_folder_output("~/sweep", []) == tmp_path / "home/sweep"
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_a_page_replaces_a_page_and_no_other_file():
    space = ss.load(digit_model())
    page = recovery_page(space, "01", space.wrap(digit_vector("01"), "01"))
    Path("mine.html").write_text("<p>mine")
    with pytest.raises(ss.InputError, match="already exists"):
        page.save("mine.html")
    page.save("mine.html", overwrite=True)
    page.save("mine.html")
    assert Path("mine.html").read_text() == page.html
