"""Finding a model's files by its name: bundled, in a folder, or on Hugging Face."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.runtime.limits import DEFAULT_MODEL
from sentspace_jax.storage.files import PathLike

CONFIGS = ("config.json", "generation_config.json")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)


class Source(NamedTuple):
    """A model's folder. One in the hub's cache has its `CONFIGS`, and gets the rest on demand."""

    name: str  # what finds it again
    folder: Path
    revision: str | None = None  # the commit, for a model on the hub

    def file(self, *names: str, advice: str = "") -> Path:
        """The first of these files that the model has."""
        paths = [self.folder / name for name in names]
        if self.revision and not any(map(Path.is_file, paths)):
            _download(self.name, self.revision, names)
            advice = f", or it is not in the cache and the hub is out of reach{advice}"
        if path := next(filter(Path.is_file, paths), None):
            return path
        raise InputError(f"{self.name} has no {names[0]}{advice}")


def find_source(model: PathLike) -> Source:
    """Tries a bundled model, a folder, and OWNER/NAME[@REVISION] on the hub, in that order."""
    if not isinstance(model, str | os.PathLike):
        wanted = "a name, a folder, or a LanguageModel of a network and a tokenizer"
        raise InputError(f"model must be {wanted}, not a {type(model).__name__}")
    if model == DEFAULT_MODEL:
        return Source(DEFAULT_MODEL, Path(__file__).parents[1] / "assets" / DEFAULT_MODEL)
    folder = Path(model).expanduser()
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
    snapshot = _cached(name, revision) or _download(name, revision, CONFIGS, tqdm_class=_NoBar)
    return Source(name, snapshot, snapshot.name)  # the cache names each snapshot by its commit


def _cached(name: str, revision: str | None) -> Path | None:
    """A commit never changes, so one whose weights are cached needs no word from the hub."""
    if not re.fullmatch("[0-9a-f]{40}", revision or ""):
        return None
    with needs_extra("transformers", f"{name} is no folder here, and downloading it"):
        from huggingface_hub import try_to_load_from_cache
    config = try_to_load_from_cache(name, CONFIGS[0], revision=revision)
    if isinstance(config, str) and any(Path(config).parent.glob("*.safetensors")):
        return Path(config).parent
    return None


class _NoBar(tqdm):
    """The hub's client would draw its bars on every load, even with nothing to download."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options | {"disable": True})


def _download(name: str, revision: str | None, files: Sequence[str], **options: Any) -> Path:
    """Adds those of `files` that exist to the revision's folder in the cache, and returns it."""
    with needs_extra("transformers", f"{name} is no folder here, and downloading it"):
        from huggingface_hub import snapshot_download
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=[*files], **options))
    except Exception as error:  # each version raises those of its own HTTP client too
        raise InputError(
            f"model {name} is no folder here, and its {files[0]} cannot be downloaded from "
            f"Hugging Face: {_reason(error, revision)}"
        ) from error


def _reason(error: Exception, revision: str | None) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "it is gated; accept its terms there, and set HF_TOKEN"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {revision}"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such model, or it is private and HF_TOKEN is not set"
    for cause in (error, error.__cause__):  # the client wraps other answers as a cache miss
        if (response := getattr(cause, "response", None)) is not None:
            return f"the server answered {response.status_code}"
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "it is not in the cache, and the hub is out of reach or HF_HUB_OFFLINE is set"
    return " ".join(str(error).split()) or type(error).__name__
