"""Where a pretrained model's files come from: a folder, or a repository on Hugging Face."""

import re
from pathlib import Path
from typing import Protocol, cast

from sentspace_jax.errors import InputError, needs_extra

HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)
_OPTIONAL_FILES = ("generation_config.json", "model.safetensors")


class Source(Protocol):
    """A model's files. Only JSON and safetensors are ever asked for."""

    @property
    def name(self) -> str:
        """What finds it again."""

    @property
    def revision(self) -> str | None:
        """The commit, if it has one."""

    def find(self, file: str) -> Path | None:
        """The local path of a file, or None if the model has no such file."""


class Folder:
    """A `Source` on disk."""

    revision = None

    def __init__(self, path: Path) -> None:
        self.name = str(path.resolve())

    def find(self, file: str) -> Path | None:
        path = Path(self.name, file)
        return path if path.is_file() else None


class Repository:
    """A `Source` on the hub, held to one commit. It uses the hub's own cache and settings."""

    def __init__(self, name: str, revision: str | None) -> None:
        self.name, self.revision = name, revision
        self._snapshot: Path | None = None
        self._snapshot = cast(Path, self.find("config.json")).parent
        self.revision = self._snapshot.name  # the cache names each snapshot by its commit

    def find(self, file: str) -> Path | None:
        with needs_extra("transformers"):
            import huggingface_hub
            from huggingface_hub import errors
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:  # each version raises those of its own HTTP client too
            if isinstance(error, errors.EntryNotFoundError) and self._lacks(file, error):
                return None
            raise InputError(
                f"model {self.name} is no folder here, and its {file} cannot be downloaded from "
                f"Hugging Face: {self._reason(error)}"
            ) from error

    def _lacks(self, file: str, error: Exception) -> bool:
        """Whether the file is absent, rather than out of reach."""
        if self._snapshot is None:
            return False
        # Weights come last, so once they are cached every optional file that exists is too.
        weights_cached = any(self._snapshot.glob("model.safetensors*"))
        return _status(error) == 404 or (weights_cached and file in _OPTIONAL_FILES)

    def _reason(self, error: Exception) -> str:
        from huggingface_hub import errors

        if isinstance(error, errors.GatedRepoError):
            return "it is gated; accept its terms there, and set HF_TOKEN"
        if isinstance(error, errors.RevisionNotFoundError):
            return f"it has no revision {self.revision}"
        if isinstance(error, errors.RepositoryNotFoundError):
            return "there is no such model, or it is private and HF_TOKEN is not set"
        if status := _status(error):
            return f"the server answered {status}"
        if isinstance(error, errors.LocalEntryNotFoundError):
            return "it is not in the cache, and the hub is out of reach or HF_HUB_OFFLINE is set"
        return " ".join(str(error).split()) or type(error).__name__


def _status(error: BaseException) -> int | None:
    """The HTTP status. An answer that the client does not know comes wrapped as a cache miss."""
    response = getattr(error.__cause__ or error, "response", None)
    return getattr(response, "status_code", None)
