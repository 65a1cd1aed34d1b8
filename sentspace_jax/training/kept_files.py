"""The files that a run's checkpoints depend on: its tokenizers, and an encoder's preconditioner.

Making such a file again on other hardware, or with other libraries, may give another result, and
the checkpoints would then be useless. So a run keeps these files, with their checksums.
"""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.records import write_record
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

logger = logging.getLogger(__name__)

CHECKSUMS = "checksums.json"
_Value = TypeVar("_Value")


class FileFormat(NamedTuple, Generic[_Value]):
    """How one kind of value is stored in a file.

    Attributes:
        read: Reads a value. If the file is damaged, it raises `InputError` or returns None.
        write: Writes a value.
        checksum: Returns a string that identifies a value.
    """

    read: Callable[[Path], _Value | None]
    write: Callable[[Path, _Value], None]
    checksum: Callable[[_Value], str]


def _write_tokenizer(path: Path, tokenizer: SentencePieceTokenizer) -> None:
    with atomic_write(path) as file:
        file.write(tokenizer.serialized)


TOKENIZER_FORMAT = FileFormat(
    read=SentencePieceTokenizer.from_file,
    write=_write_tokenizer,
    checksum=lambda tokenizer: hashlib.sha256(tokenizer.serialized).hexdigest(),
)


class KeptFiles:
    """Reads or makes a run's kept files. Nothing is written until `save` is called.

    Attributes:
        folder: The run's `training` folder.
        checksums: The checksum of each value that `get` has returned, by the name of its file.
    """

    def __init__(self, folder: Path, *, resuming: bool) -> None:
        """Opens `folder`. Its files are trusted only if the run is `resuming` from a checkpoint."""
        self.folder = folder
        self.checksums: dict[str, str] = {}
        self._resuming = resuming
        # Version 0.1.0 recorded no checksums, so its files are taken as they are.
        self._recorded = (JobFolder(folder).saved(CHECKSUMS) if resuming else None) or {}
        self._unsaved: list[tuple[str, FileFormat[Any], Any]] = []

    def get(self, name: str, file_format: FileFormat[_Value], make: Callable[[], _Value]) -> _Value:
        """Returns the value that the run's checkpoints were trained with, or makes a new one.

        Args:
            name: The name of the value's file.
            file_format: How the value is stored.
            make: Computes the value, for a new run or when the file is missing or damaged.

        Raises:
            InputError: If the file is lost, and `make` gives another value than the run had.
        """
        path = self.folder / name
        recorded = self._recorded.get(name)
        stored = _read(path, file_format) if self._resuming else None
        found = None if stored is None else file_format.checksum(stored)
        if stored is not None and found is not None and recorded in (None, found):
            self.checksums[name] = found
            return stored

        made = make()
        self.checksums[name] = file_format.checksum(made)
        # If the new value equals the stored one, then it is the record that was damaged.
        if recorded is not None and self.checksums[name] not in (recorded, found):
            raise InputError(
                f"{path} is missing or damaged, and making it again gives another result; "
                f"restore it, or remove {self.folder} to train from the start"
            )
        if self._resuming:
            logger.warning(f"{path} was missing or damaged, and has been made again")
        self._unsaved.append((name, file_format, made))
        return made

    def save(self) -> None:
        """Writes the values that were made, and all the checksums."""
        for name, file_format, value in self._unsaved:
            file_format.write(self.folder / name, value)
        if self.checksums != self._recorded:
            write_record(self.folder / CHECKSUMS, self.checksums)


def _read(path: Path, file_format: FileFormat[_Value]) -> _Value | None:
    try:
        return file_format.read(path)
    except (InputError, FileNotFoundError):
        return None
