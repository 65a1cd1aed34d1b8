"""Finding a model's files by its name: bundled, in a folder, or on Hugging Face."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.runtime.activity import activity
from sentspace_jax.runtime.limits import DEFAULT_MODEL
from sentspace_jax.storage.files import PathLike, expand_home
from sentspace_jax.storage.lfs import refuse_lfs_pointer

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)


class Source(NamedTuple):
    """A model's folder. One in the hub's cache has its configs, and gets the rest on demand."""

    name: str  # what finds it again
    folder: Path
    revision: str | None = None  # the commit, for a model on the hub

    def file(self, *names: str, advice: str = "") -> Path:
        """The first of these files that the model has."""
        if path := next(filter(Path.is_file, (self.folder / name for name in names)), None):
            return refuse_lfs_pointer(path)
        if self.revision:
            for name in names:
                try:
                    return _download(self.name, self.revision, name)
                except InputError as error:
                    if _status(error) != 404:
                        raise
        raise InputError(f"{self.name} has no {names[0]}{advice}")

    def optional(self, name: str) -> Path | None:
        """That file, if the model has it. Offline, one that the cache lacks counts as absent."""
        if (path := self.folder / name).is_file():
            return refuse_lfs_pointer(path)
        if self.revision and _offers(self.name, self.revision, name):
            return _download(self.name, self.revision, name)
        return None


def find_source(model: PathLike) -> Source:
    """Tries a bundled model, a folder, and OWNER/NAME[@REVISION] on the hub, in that order."""
    if not isinstance(model, str | os.PathLike):
        wanted = "a name, a folder, or a LanguageModel of a network and a tokenizer"
        raise InputError(f"model must be {wanted}, not a {type(model).__name__}")
    if model == DEFAULT_MODEL:
        return Source(DEFAULT_MODEL, Path(__file__).parents[1] / "assets" / DEFAULT_MODEL)
    folder = expand_home(model)
    if folder.is_dir():
        return Source(str(folder.resolve()), folder)
    if not isinstance(model, str) or folder.exists() or not (found := _HUB_ID.fullmatch(model)):
        raise InputError(
            f"model {os.fspath(model)} is neither a folder nor a bundled model "
            f"({DEFAULT_MODEL}) nor a Hugging Face id (like openai-community/gpt2)"
        )
    name, revision = found.groups()
    if folder.parent.is_dir() and not revision:  # most likely a mistyped folder
        raise InputError(f"the folder {model} does not exist; for the hub, write {model}@main")
    snapshot = _download(name, revision, CONFIG).parent
    commit = snapshot.name  # the cache names each snapshot by its commit
    # A commit never changes, so one whose weights are cached needs no word from the hub.
    cached = revision == commit and any(snapshot.glob("*.safetensors"))
    missing = not (snapshot / GENERATION_CONFIG).exists()
    if missing and not cached and _offers(name, commit, GENERATION_CONFIG):
        _download(name, commit, GENERATION_CONFIG)
    return Source(name, snapshot, commit)


def _download(name: str, revision: str | None, file: str) -> Path:
    """One file at a time: `snapshot_download` needs listings, which not every mirror serves."""
    with needs_extra("transformers", f"{name} is no folder here, and downloading it"):
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    try:
        cached = isinstance(try_to_load_from_cache(name, file, revision=revision), str)
        with contextlib.nullcontext() if cached else activity("downloading"):
            path = Path(hf_hub_download(name, file, revision=revision))
    except Exception as error:  # each version raises those of its own HTTP client too
        raise InputError(
            f"model {name} is no folder here, and its {file} cannot be downloaded from "
            f"Hugging Face: {_reason(error, revision)}"
        ) from error
    return refuse_lfs_pointer(path)


def _offers(name: str, revision: str, file: str) -> bool:
    """Asks once for an optional file. Without a network, a download would keep retrying."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, file, revision=revision))
    except Exception as error:
        return _status(error) not in (404, None)  # the download retries or explains the others
    return True


def _status(error: BaseException | None) -> int | None:
    """The server's answer, if any. The client wraps some of them as a cache miss."""
    if (response := getattr(error, "response", None)) is not None:
        return int(response.status_code)
    return _status(error.__cause__) if error else None


def _reason(error: Exception, revision: str | None) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms there, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model, or it is private and HF_TOKEN is not set"
    if status := _status(error):
        return f"the server answered {status}"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "it is not in the cache, and the hub is out of reach or HF_HUB_OFFLINE is set"
    return " ".join(str(error).split()) or type(error).__name__
