import shutil
import sys
import types

import huggingface_hub.constants
import pytest
from huggingface_hub import errors

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from tests.helpers import change_json, pretrained_folder
from tests.models.test_pretrained_files import rewrite_weights

COMMIT, LATER_COMMIT = "a" * 40, "b" * 40


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """The hub's own cache with one model in it, and no network."""
    repository = tmp_path / "hub/models--owner--tiny"
    shutil.move(pretrained_folder("gpt2", tmp_path), repository / "snapshots" / COMMIT)
    (repository / "snapshots" / COMMIT / "generation_config.json").unlink()
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return repository


def test_vectors_find_their_revision_after_the_repository_moves_on(hub_cache, tmp_path):
    space = ss.load("owner/tiny", site="first:2")
    space.encode("too long to be fitted", max_tokens=2).save(tmp_path / "v.npz")
    later = shutil.copytree(
        hub_cache / "snapshots" / COMMIT, hub_cache / "snapshots" / LATER_COMMIT
    )
    rewrite_weights(later, lambda all: {name: 2 * tensor for name, tensor in all.items()})
    (hub_cache / "refs/main").write_text(LATER_COMMIT)
    vectors = ss.Vectors.load(tmp_path / "v.npz")
    assert (vectors.model, vectors.revision) == ("owner/tiny", COMMIT)
    found = ss.load_for(vectors).model
    assert (found.fingerprint, found.site) == (space.model.fingerprint, "first:2")
    with pytest.raises(ss.InputError, match="owner/tiny has changed"):
        ss.load("owner/tiny").decode(vectors)
    with pytest.raises(ss.InputError, match="site was first:2 and is now block:1"):
        ss.load(f"owner/tiny@{COMMIT}").decode(vectors)


def test_a_cached_commit_loads_without_a_request(hub_cache, monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: pytest.fail())
    assert ss.load(f"owner/tiny@{COMMIT}").model.revision == COMMIT


def serve(folder, monkeypatch):
    """Stands in for the hub. Returns the snapshot, which starts empty."""
    snapshot = folder.with_name(COMMIT)
    snapshot.mkdir()

    def download(name, *, revision, allow_patterns, **options):
        assert revision == COMMIT or "config.json" in allow_patterns
        for pattern in allow_patterns:
            for path in folder.glob(pattern):
                shutil.copy(path, snapshot)
        return str(snapshot)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    return snapshot


def test_only_the_needed_files_are_downloaded(tmp_path, monkeypatch):
    folder = pretrained_folder("llama-shards", tmp_path)
    needed = {path.name for path in folder.iterdir()} - {"reference.npz"}
    for other in ("consolidated.safetensors", "pytorch_model.bin", "vocab.json"):
        (folder / other).touch()
    snapshot = serve(folder, monkeypatch)
    model = ss.load("owner/tiny").model
    assert (model.revision, model.fingerprint) == (COMMIT, ss.load(folder).model.fingerprint)
    assert {path.name for path in snapshot.iterdir()} == needed


def test_too_large_a_model_is_refused_before_its_weights_are_downloaded(tmp_path, monkeypatch):
    folder = pretrained_folder("gpt2", tmp_path)
    change_json(folder / "config.json", n_embd=1 << 22)
    snapshot = serve(folder, monkeypatch)
    with pytest.raises(ss.InputError, match="does not fit in memory"):
        ss.load("owner/tiny")
    assert not list(snapshot.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (errors.GatedRepoError, "it is gated"),
        (errors.RevisionNotFoundError, "no revision main"),
        (errors.RepositoryNotFoundError, "no such model"),
        (errors.LocalEntryNotFoundError, "the server answered 404"),
    ],
)
def test_a_refusal_is_explained_and_not_remembered(kind, cause, hub_cache, monkeypatch):
    answer = OSError()
    answer.response = types.SimpleNamespace(status_code=404)

    def refuse(*arguments, **options):
        raise kind.__new__(kind) from answer  # their constructors differ between versions

    with monkeypatch.context() as patch, pytest.raises(ss.InputError, match=cause):
        patch.setattr(huggingface_hub, "snapshot_download", refuse)
        ss.load("owner/tiny@main")
    assert ss.load("owner/tiny").model.revision == COMMIT


def test_a_record_of_a_passing_404_does_not_hide_a_file(hub_cache):
    (hub_cache / ".no_exist" / COMMIT).mkdir(parents=True)
    (hub_cache / ".no_exist" / COMMIT / "model.safetensors").touch()
    assert ss.load("owner/tiny").model.revision == COMMIT


def test_an_unfinished_download_is_named_offline(hub_cache):
    (hub_cache / "snapshots" / COMMIT / "model.safetensors").unlink()
    with pytest.raises(ss.InputError, match=r"model\.safetensors.*out of reach"):
        ss.load("owner/tiny")


def test_a_mistyped_folder_is_not_sought_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(ss.InputError, match="does not exist"):
        ss.load(f"{tmp_path.name}/mistyped")


@pytest.mark.usefixtures("hub_cache")
def test_a_model_out_of_reach_or_a_missing_extra_gets_one_line(capsys, monkeypatch):
    assert main(["recover", "--model", "owner/other"]) == 2
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    assert main(["recover", "--model", "owner/tiny"]) == 2
    assert main(["recover", "--site", "6"]) == 2
    first, second, third = capsys.readouterr().err.splitlines()
    assert "owner/other" in first and "out of reach" in first
    assert (
        "pip install 'sentspace-jax[transformers]'" in second
        and "only a transformer has sites" in third
    )
