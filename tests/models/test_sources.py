import collections
import contextlib
import functools
import hashlib
import http.server
import io
import json
import shutil
import sys
import threading
import types

import huggingface_hub.constants
import huggingface_hub.file_download
import huggingface_hub.utils
import pytest
from huggingface_hub import errors

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.models import hub
from tests.helpers import change_json, pretrained_folder
from tests.models.test_pretrained_files import rewrite_weights

COMMIT, LATER_COMMIT = "a" * 40, "b" * 40


def configure(monkeypatch, tmp_path, offline, **constants):
    constants |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": offline}
    for name, value in constants.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.file_download, name, value, raising=False)
    # Older clients copy some constants, as above, and keep the offline setting in a session.
    getattr(huggingface_hub.utils, "reset_sessions", lambda: None)()


@pytest.fixture
def hub_cache(tmp_path, monkeypatch):
    """The hub's own cache with one model in it, and no network."""
    repository = tmp_path / "hub/models--owner--tiny"
    shutil.move(pretrained_folder("gpt2", tmp_path), repository / "snapshots" / COMMIT)
    (repository / "snapshots" / COMMIT / "generation_config.json").unlink()
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    configure(monkeypatch, tmp_path, True)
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


class Mirror(http.server.SimpleHTTPRequestHandler):
    """Serves a folder as a mirror of the hub may: its files, plain 404s, and seldom a listing."""

    def send_head(self):
        self.server.asked.append(self.path)
        if self.server.lists and self.path.startswith("/api/"):
            return self.send_listing()
        self.path = self.path.rpartition("/")[2]
        if self.server.drops[self.path] > 0:
            self.server.drops[self.path] -= 1
            return None  # the connection closes with no answer
        if status := self.server.refusals.get(self.path):
            return self.send_error(status)
        return super().send_head()

    def send_listing(self):
        files = [
            {"type": "file", "path": path.name, "rfilename": path.name, "size": path.stat().st_size}
            | {"oid": hashlib.sha1(path.name.encode()).hexdigest()}
            for path in self.server.folder.iterdir()
        ]
        info = {"id": "owner/tiny", "sha": COMMIT, "siblings": files}
        self.send_response(200)
        self.end_headers()
        return io.BytesIO(json.dumps(files if "/tree/" in self.path else info).encode())

    def end_headers(self):
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha1(self.path.encode()).hexdigest())
        super().end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves a sharded model from `folder`. The cache's `snapshot` of it starts empty."""
    folder = pretrained_folder("llama-shards", tmp_path)
    handler = functools.partial(Mirror, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.folder, server.asked, server.refusals, server.lists = folder, [], {}, False
        server.drops = collections.Counter()  # how many requests for each file go unanswered
        monkeypatch.setattr(hub, "_PAUSES", (0, 0, 0))
        server.snapshot = tmp_path / "hub/models--owner--tiny/snapshots" / COMMIT
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        configure(monkeypatch, tmp_path, False, ENDPOINT=url, HUGGINGFACE_CO_URL_TEMPLATE=template)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_cached_commit_loads_without_a_request(mirror):
    (mirror.folder / "generation_config.json").unlink()
    ss.load("owner/tiny")
    mirror.asked.clear()
    assert ss.load(f"owner/tiny@{COMMIT}").model.revision == COMMIT
    assert not mirror.asked


def test_a_cached_model_loads_without_retries_once_the_hub_is_gone(mirror, monkeypatch):
    (mirror.folder / "generation_config.json").unlink()
    ss.load("owner/tiny")
    mirror.shutdown()
    mirror.server_close()
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits to retry"))
    assert ss.load("owner/tiny").model.revision == COMMIT


def forget_absent_files(mirror):
    """Leaves the cache as a program would that keeps no record of a 404."""
    for records in mirror.snapshot.parents[1].glob(".*no_exist"):
        shutil.rmtree(records)


def end_sentences_elsewhere_too(mirror):
    """Returns the model, with an end id that only generation_config.json names."""
    (mirror.folder / "generation_config.json").write_text('{"eos_token_id": [7]}')
    model = ss.load(mirror.folder).model
    assert model.tokenizer.end_ids[1:] == (7,)
    return model


def test_a_dropped_request_is_tried_again(mirror):
    expected = end_sentences_elsewhere_too(mirror)
    mirror.drops["generation_config.json"] = 2
    assert ss.load("owner/tiny").model.fingerprint == expected.fingerprint


@pytest.mark.parametrize("failure", ["dropped", 503])
@pytest.mark.parametrize("file", ["generation_config.json", "adapter_config.json", "chat.jinja"])
def test_a_file_that_gets_no_answer_is_not_taken_for_an_absent_one(mirror, file, failure):
    if failure == "dropped":
        mirror.drops[file] = 99
    else:
        mirror.refusals[file] = failure
    with pytest.raises(ss.InputError, match=f"{file} cannot be downloaded.*HF_HUB_OFFLINE=1"):
        ss.load("owner/tiny").model.read_file("chat.jinja")
    assert sum(path.endswith(file) for path in mirror.asked) == 4


@pytest.mark.parametrize("name", ["owner/tiny", f"owner/tiny@{COMMIT}"])
def test_a_half_filled_cache_is_completed_unless_offline(mirror, name, tmp_path, monkeypatch):
    expected = end_sentences_elsewhere_too(mirror)
    ss.load("owner/tiny")
    (mirror.snapshot / "generation_config.json").unlink()
    mirror.drops["generation_config.json"] = 4
    with pytest.raises(ss.InputError, match=r"generation_config\.json cannot be downloaded"):
        ss.load(name)
    configure(monkeypatch, tmp_path, True)
    assert 7 not in ss.load(name).model.tokenizer.end_ids
    configure(monkeypatch, tmp_path, False)
    assert ss.load(name).model.fingerprint == expected.fingerprint


def test_a_model_that_another_program_cached_loads_once_the_hub_is_gone(mirror, monkeypatch):
    ss.load("owner/tiny")
    forget_absent_files(mirror)
    mirror.shutdown()
    mirror.server_close()
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits to retry"))
    assert ss.load("owner/tiny").model.revision == COMMIT


def add_adapter(folder, **more):
    config = {"peft_type": "LORA", "base_model_name_or_path": "owner/base"} | more
    (folder / "adapter_config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("on_hub", [False, True])
def test_an_adapter_is_refused_beside_weights_and_alone(mirror, on_hub):
    name = "owner/tiny" if on_hub else mirror.folder
    add_adapter(mirror.folder)
    with pytest.raises(
        ss.InputError, match=r"LORA adapter .* beside its weights.*merge_and_unload"
    ):
        ss.load(name)
    assert not any("safetensors" in path for path in mirror.asked)
    (mirror.folder / "config.json").unlink()
    shutil.rmtree(mirror.snapshot.parents[1], ignore_errors=True)
    with pytest.raises(ss.InputError, match=r"only a LORA adapter .* owner/base.*merge_and_unload"):
        ss.load(name)


def test_an_adapter_is_found_beside_cached_weights(mirror):
    ss.load("owner/tiny")
    forget_absent_files(mirror)
    add_adapter(mirror.folder)
    mirror.drops["adapter_config.json"] = 1
    with pytest.raises(ss.InputError, match="LORA adapter"):
        ss.load(f"owner/tiny@{COMMIT}")


def stored_vectors(name, file):
    ss.load(name).encode("too long to be fitted", max_tokens=2).save(file)
    return ss.Vectors.load(file)


def test_vectors_load_their_model_with_the_end_ids_that_they_were_fitted_with(mirror, tmp_path):
    end_sentences_elsewhere_too(mirror)
    mirror.refusals["generation_config.json"] = 404
    without = stored_vectors("owner/tiny", tmp_path / "without.npz")
    mirror.refusals.clear()
    forget_absent_files(mirror)
    mirror.asked.clear()
    assert 7 not in ss.load_for(without).model.tokenizer.end_ids and not mirror.asked
    whole = stored_vectors("owner/tiny", tmp_path / "whole.npz")
    assert 7 not in ss.load_for(without).model.tokenizer.end_ids
    (mirror.snapshot / "generation_config.json").unlink()
    assert 7 in ss.load_for(whole).model.tokenizer.end_ids


@pytest.mark.parametrize("on_hub", [False, True])
def test_vectors_load_the_weights_that_they_were_fitted_for_beside_an_adapter(
    mirror, tmp_path, on_hub
):
    vectors = stored_vectors("owner/tiny" if on_hub else mirror.folder, tmp_path / "v.npz")
    add_adapter(mirror.snapshot if on_hub else mirror.folder)
    assert ss.load_for(vectors).model.fingerprint == vectors.fingerprint


def test_a_learned_prompt_gets_no_advice_to_merge_it(tmp_path):
    add_adapter(tmp_path, peft_type="PREFIX_TUNING", num_virtual_tokens=1)
    with pytest.raises(ss.InputError, match="neither applied nor merged: load that base model"):
        ss.load(tmp_path)


@pytest.mark.parametrize(
    "file",
    [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "model.safetensors.index.json",
        "model-00002-of-00002.safetensors",
    ],
)
def test_a_passing_404_is_not_remembered(mirror, file):
    mirror.refusals[file] = 404
    with contextlib.suppress(ss.InputError):
        ss.load("owner/tiny")
    assert not (mirror.snapshot / file).exists()
    mirror.refusals.clear()
    assert ss.load("owner/tiny").model.fingerprint == ss.load(mirror.folder).model.fingerprint
    assert (mirror.snapshot / file).exists()


def test_an_optional_file_is_found_after_a_404_and_then_offline(mirror, tmp_path, monkeypatch):
    read, name = ss.load("owner/tiny").model.read_file, "chat_template.jinja"
    (mirror.folder / name).write_text("template")
    mirror.refusals[name] = 404
    assert read(name) is None
    remembered = mirror.snapshot.parents[1] / ".no_exist" / COMMIT / name
    remembered.parent.mkdir(parents=True, exist_ok=True)
    remembered.touch()
    mirror.refusals.clear()
    assert read(name) == b"template"
    configure(monkeypatch, tmp_path, True)
    mirror.asked.clear()
    assert read(name) == b"template" and read("absent.json") is None
    assert not mirror.asked


@pytest.mark.parametrize("revision", [None, COMMIT])
def test_a_snapshot_download_loads_offline(mirror, revision, tmp_path, monkeypatch):
    (mirror.folder / "generation_config.json").unlink()
    mirror.lists = True
    api = huggingface_hub.HfApi(f"http://127.0.0.1:{mirror.server_port}")
    api.snapshot_download("owner/tiny", revision=revision, cache_dir=tmp_path / "hub")
    configure(monkeypatch, tmp_path, True)
    mirror.asked.clear()
    model = ss.load(f"owner/tiny@{revision}" if revision else "owner/tiny").model
    assert model.fingerprint == ss.load(mirror.folder).model.fingerprint and not mirror.asked


@pytest.mark.parametrize("file", ["generation_config.json", "model.safetensors"])
def test_a_refused_file_is_not_taken_for_an_absent_one(mirror, file):
    mirror.refusals[file] = 403
    with pytest.raises(ss.InputError, match=f"{file} cannot be downloaded.*answered 403"):
        ss.load("owner/tiny")


def test_only_the_needed_files_are_downloaded(mirror):
    folder, snapshot = mirror.folder, mirror.snapshot
    needed = {path.name for path in folder.iterdir()} - {"reference.npz"}
    for other in ("consolidated.safetensors", "pytorch_model.bin", "vocab.json"):
        (folder / other).touch()
    model = ss.load("owner/tiny").model
    assert (model.revision, model.fingerprint) == (COMMIT, ss.load(folder).model.fingerprint)
    assert {path.name for path in snapshot.iterdir()} == needed


def test_too_large_a_model_is_refused_before_its_weights_are_downloaded(mirror):
    change_json(
        mirror.folder / "config.json",
        intermediate_size=1 << 24,
        vocab_size=1 << 24,
        hidden_size=1 << 20,
    )
    with pytest.raises(ss.InputError, match="does not fit in memory"):
        ss.load("owner/tiny")
    assert mirror.asked and not any("safetensors" in path for path in mirror.asked)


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
        patch.setattr(huggingface_hub, "hf_hub_download", refuse)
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
