"""The folder that a preparation leaves."""

import dataclasses
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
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


@dataclasses.dataclass(frozen=True)
class PreparedCorpus:
    """A folder that `prepare` wrote, and what its record says."""

    folder: Path
    record: dict[str, Any] = dataclasses.field(repr=False)

    @classmethod
    def open(cls, folder: PathLike) -> "PreparedCorpus":
        """Refuses a folder that is not a whole prepared corpus."""
        path = Path(folder) / RECORD
        if not path.is_file():
            raise InputError(f"{folder} is not a prepared corpus: it has no {RECORD}")
        record = read_json(path)
        check_format_version(path, record.get("format_version"))
        for key in ("identity", "preprocessing", "counts"):
            validated(record.get(key), dict, f"{path}: {key}")
        return cls(Path(folder), record)

    @property
    def preprocessing(self) -> Preprocessing:
        """What turned the original sentences into the preprocessed ones."""
        return Preprocessing.from_config(self.record["preprocessing"], self.folder / RECORD)

    def tokenizer(self) -> SentencePieceTokenizer:
        """Learned from the training part."""
        return SentencePieceTokenizer.from_file(self.folder / TOKENIZER)

    def original(self, part: str) -> TextFile:
        """The "dev" or "test" sentences to encode or score: a model preprocesses them itself."""
        return TextFile(self.folder / original_name(part), format="text", encoding="utf-8")

    def preprocessed(self, part: str) -> TextFile:
        """The "train", "dev" or "test" sentences to train on."""
        return TextFile(self.folder / preprocessed_name(part), format="text", encoding="utf-8")
