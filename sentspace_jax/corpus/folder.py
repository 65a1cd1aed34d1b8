"""The folder that a preparation leaves."""

import dataclasses
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sentspace_jax.corpus.settings import PARTS
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike, expand_home
from sentspace_jax.storage.records import check_format_version, read_json, validated
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import TextFile
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

RECORD, TOKENIZER = "prepared.json", "tokenizer.model"


def original_name(part: str) -> str:
    """The file of a part's sentences as they were written."""
    return f"{part}.txt"


def preprocessed_name(part: str) -> str:
    """The file of a part's sentences as the model sees them."""
    return f"{part}.preprocessed.txt"


FILES = (TOKENIZER, *map(preprocessed_name, PARTS), original_name("dev"), original_name("test"))
"""All that a prepared corpus holds beside its record."""


def file_checksum(path: Path) -> str:
    """The SHA-256 of a file's bytes, as the record holds it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class PreparedCorpus:
    """A folder that `prepare` wrote, and what its record says."""

    folder: Path
    record: dict[str, Any] = dataclasses.field(repr=False)

    @classmethod
    def open(cls, folder: PathLike) -> "PreparedCorpus":
        """Reads a prepared corpus's record, and refuses any other folder."""
        path = expand_home(folder) / RECORD
        if not path.is_file():
            raise InputError(f"{folder} is not a prepared corpus: it has no {RECORD}")
        record = read_json(path)
        check_format_version(path, record.get("format_version"))
        for key in ("identity", "preprocessing", "counts"):
            validated(record.get(key), dict, f"{path}: {key}")
        return cls(path.parent, record)

    def damaged_file(self, names: Iterable[str] = FILES) -> Path | None:
        """The first of these files that is missing, or is not as `prepare` wrote it."""
        return next((self.folder / name for name in names if not self._is_whole(name)), None)

    def check_for_training(self) -> None:
        """Refuses a corpus whose tokenizer, training text or dev text is damaged."""
        path = self.damaged_file([TOKENIZER, preprocessed_name("train"), preprocessed_name("dev")])
        if path is not None:
            raise InputError(
                f"{path} is missing or has changed since it was prepared; run the same prepare "
                "again, or train on text files instead of the folder"
            )

    @property
    def preprocessing(self) -> Preprocessing:
        """What turned the original sentences into the preprocessed ones."""
        return Preprocessing.from_config(self.record["preprocessing"], self.folder / RECORD)

    def tokenizer(self) -> SentencePieceTokenizer:
        """The tokenizer that was learned from the training part."""
        return SentencePieceTokenizer.from_file(self.folder / TOKENIZER)

    def original(self, part: str) -> TextFile:
        """The "dev" or "test" sentences to encode or score: a model preprocesses them itself."""
        return TextFile(self.folder / original_name(part), format="text", encoding="utf-8")

    def preprocessed(self, part: str) -> TextFile:
        """The "train", "dev" or "test" sentences to train on."""
        return TextFile(self.folder / preprocessed_name(part), format="text", encoding="utf-8")

    def _is_whole(self, name: str) -> bool:
        path, source = self.folder / name, self.folder / RECORD
        if not path.is_file():
            return False
        if "checksums" in self.record:
            checksums = validated(self.record["checksums"], dict[str, str], source)
            return file_checksum(path) == checksums.get(name)

        # Version 0.1.0 recorded no checksums, but its counts show a file that was cut or zeroed.
        if name == TOKENIZER:
            try:
                return self.tokenizer().vocab_size == self.record.get("vocab_size")
            except InputError:
                return False
        counts = validated(self.record["counts"], dict[str, dict[str, int]], source)
        with path.open("rb") as file:
            lines = sum(line.endswith(b"\n") for line in file)
        return lines == counts.get(name.partition(".")[0], {}).get("sentences")
