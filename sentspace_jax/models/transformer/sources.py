"""Where a pretrained model's files come from: a folder, or a repository on Hugging Face."""

import contextlib
import re
from pathlib import Path
from typing import Protocol, cast

from sentspace_jax.errors import InputError, needs_extra

HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(\S+))?", re.ASCII)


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
        self._absent: Path | None = None
        snapshot = cast(Path, self.find("config.json")).parent
        self.revision = snapshot.name  # the cache names each snapshot by its commit
        self._absent = snapshot.parents[1] / ".no_exist" / snapshot.name

    def find(self, file: str) -> Path | None:
        with needs_extra("transformers", f"{self.name} is no folder here, and downloading it"):
            import huggingface_hub
        # The cache's record of what a commit lacks lets a model load offline. The client keeps it
        # only for the hub's own answers, not a mirror's, and does not read it here.
        if self._absent and (self._absent / file).exists():
            return None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self.revision))
        except Exception as error:  # each version raises those of its own HTTP client too
            if self._absent and _status(error) == 404:
                with contextlib.suppress(OSError):
                    self._absent.mkdir(parents=True, exist_ok=True)
                    (self._absent / file).touch()
                return None
            raise InputError(
                f"model {self.name} is no folder here, and its {file} cannot be downloaded from "
                f"Hugging Face: {self._reason(error)}"
            ) from error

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
    responses = [getattr(one, "response", None) for one in (error, error.__cause__)]
    return next((one.status_code for one in responses if one is not None), None)
