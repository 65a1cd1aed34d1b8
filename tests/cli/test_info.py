import dataclasses
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sentspace_jax as ss
from sentspace_jax import seq2seq
from tests.helpers import change_json, pretrained_folder

RELEASED = Path(__file__).parents[1] / "released"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:0f\nsize 9\n"


@pytest.fixture
def info(run):
    def info(path):
        status, out, err = run("info", path)
        assert (status, err) == (0, "")
        return dict(re.split(" {2,}", line, maxsplit=1) for line in out.splitlines())

    return info


def test_an_lstm_is_described_as_it_loads(info, bundled):
    facts = info("wiki-small")
    assert (facts["dim"], facts["fingerprint"]) == (f"{bundled.dim:,}", bundled.model.fingerprint)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("1/projected.npz", {"dim": "256", "projection seed": "3", "beam": "3"}),
        ("1/llama.npz", {"model": "llama", "site": "block:0+1+2"}),
        ("vectors_2/prompted.npz", {"prompts": "2 distinct", "end token": "no"}),
        ("vectors_2/shared.npz", {"kind": "shared vector", "vectors": "1", "texts": "2"}),
        ("1/seq2seq", {"kind": "encoder-decoder", "dim": "64", "decoder vocabulary": "340"}),
        ("1/unfinished/frozen", {"kind": "encoder for a frozen model", "model": "model"}),
        ("1/prepared", {"dev": "documents 6, sentences 6, tokens 36"}),
    ],
)
def test_each_kind_is_described(info, name, expected):
    assert expected.items() <= info(RELEASED / name).items()


def test_a_transformer_is_described_from_its_config_and_shards(info, tmp_path):
    facts = info(pretrained_folder("llama-shards", tmp_path))
    assert (facts["kind"], facts["width"]) == ("transformer (llama)", "32")


def test_a_large_perplexity_has_no_exponent(info, tiny_folders):
    folder = shutil.copytree(tiny_folders[0], Path("model"))
    change_json(folder / "config.json", training={"dev_perplexity": 12345.6})
    assert info(folder)["training"] == "dev perplexity 12,345.60"


def test_a_tilde_that_names_no_home_is_part_of_a_name(info, run):
    shutil.copy(RELEASED / "1/bundled.npz", "~x.npz")
    assert info("~x.npz")["kind"] == "vectors"
    assert "does not exist" in refusal(run, "~nouser/x")
    for load in ss.load, seq2seq.load:
        with pytest.raises(ss.InputError, match="~nouser/x"):
            load("~nouser/x")


def test_a_files_words_stay_text_and_its_statuses_are_no_verdict(info):
    saved = ss.Vectors.load(RELEASED / "1/bundled.npz")
    odd = {"model": "gone\x1b[2J\nkind  x", "fitting": {"seed": ["\x07"], "solver": "\x9b"}}
    dataclasses.replace(saved, z=0 * saved.z, **odd).save("v.npz")
    facts = info("v.npz")
    assert (facts["kind"], facts["model"]) == ("vectors", "gone\\x1b[2J\\nkind  x")
    assert all(value.isprintable() for value in facts.values())
    assert "as recorded; sentspace decode checks z" in facts["when fitted"]


def test_it_imports_no_jax(tiny_llama):
    paths = "wiki-small", tiny_llama, *(RELEASED / "1" / one for one in ("llama.npz", "seq2seq"))
    script = (
        "import sys; from sentspace_jax.cli.main import main\n"
        "assert not any(main(['info', path]) for path in sys.argv[1:])\n"
        "assert 'jax' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, *paths], check=True, capture_output=True)


def refusal(run, path):
    status, out, err = run("info", path)
    assert (status, out, err.count("\n")) == (2, "", 1)
    return err


@pytest.mark.parametrize("kind", ["model", "seq2seq", "gpt2", "bundled.npz"])
def test_any_file_that_is_cut_or_a_pointer_is_refused(run, tmp_path, kind):
    path, ignored = tmp_path / kind, shutil.ignore_patterns("training")
    if kind == "gpt2":
        pretrained_folder(kind, tmp_path)
    elif path.suffix:
        shutil.copy(RELEASED / "1" / kind, path)
    else:
        shutil.copytree(RELEASED / "1" / kind, path, ignore=ignored)
    needed = (path.rglob(name) for name in ("config.json", "model.safetensors", "tokenizer.*"))
    for file in [path] if path.is_file() else [one for files in needed for one in files]:
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2])
        assert file.name in refusal(run, path)
        file.write_bytes(POINTER)
        assert f"{file.name} is a Git LFS pointer" in refusal(run, path)
        file.write_bytes(content)


def test_anything_else_is_refused(run, tmp_path, corpus):
    change_json(pretrained_folder("gpt2", tmp_path) / "config.json", model_type="bert")
    for path, cause in (
        (corpus, "is not a vector file"),
        (tmp_path, "has no config.json"),
        ("owner/model", "does not exist, and info looks up no Hugging Face id"),
        ("gpt2", "model_type must be one of"),
    ):
        assert cause in refusal(run, path)
