"""The folder of a prepared corpus: the names of its files, and reading and checking them.

A corpus has three parts, "train", "dev" and "test". Each is a file with one sentence on a line.
"""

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

RECORD = "prepared.json"
TOKENIZER = "tokenizer.model"


def original_name(part: str) -> str:
    """Returns the name of the file that holds a part's sentences as they were written."""
    return f"{part}.txt"


def preprocessed_name(part: str) -> str:
    """Returns the name of the file that holds a part's sentences after preprocessing."""
    return f"{part}.preprocessed.txt"


FILES = (TOKENIZER, *map(preprocessed_name, PARTS), original_name("dev"), original_name("test"))
"""The files of a prepared corpus, apart from its record."""


def file_checksum(path: Path) -> str:
    """Returns the SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class PreparedCorpus:
    """A corpus that `prepare` wrote.

    Attributes:
        folder: The corpus's folder, which `train` takes in place of text files.
        record: The content of its prepared.json: the settings, the checksums of the files, and
            under "counts" the numbers of documents, sentences and tokens in each part.
    """

    folder: Path
    record: dict[str, Any] = dataclasses.field(repr=False)

    @classmethod
    def open(cls, folder: PathLike) -> "PreparedCorpus":
        """Opens a prepared corpus by reading its record.

        Raises:
            InputError: If the folder is not a prepared corpus, or its record is damaged.
        """
        path = expand_home(folder) / RECORD
        if not path.is_file():
            raise InputError(f"{folder} is not a prepared corpus: it has no {RECORD}")
        record = read_json(path)
        check_format_version(path, record.get("format_version"))
        for key in ("identity", "preprocessing", "counts"):
            validated(record.get(key), dict, f"{path}: {key}")
        return cls(path.parent, record)

    def damaged_file(self, names: Iterable[str] = FILES) -> Path | None:
        """Returns the first of the named files that is missing or has changed, or None."""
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
        """The steps that turned the original sentences into the preprocessed ones."""
        return Preprocessing.from_config(self.record["preprocessing"], self.folder / RECORD)

    def tokenizer(self) -> SentencePieceTokenizer:
        """Loads the tokenizer that was learned from the training part."""
        return SentencePieceTokenizer.from_file(self.folder / TOKENIZER)

    def original(self, part: str) -> TextFile:
        """Returns the file of the "dev" or "test" part's sentences as they were written.

        Use this file for encoding and scoring, because a model preprocesses its input itself.
        """
        return TextFile(self.folder / original_name(part), format="text", encoding="utf-8")

    def preprocessed(self, part: str) -> TextFile:
        """Returns the file of the "train", "dev" or "test" part's preprocessed sentences."""
        return TextFile(self.folder / preprocessed_name(part), format="text", encoding="utf-8")

    def _is_whole(self, name: str) -> bool:
        path = self.folder / name
        source = self.folder / RECORD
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
