"""A file to read, with whatever its user has said about it."""

import dataclasses
import io
import os
from pathlib import PurePath
from typing import Any

from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.storage.files import PathLike, expand_home

STANDARD_INPUT = "-"
TABLES = ("csv", "tsv", "jsonl", "json")
CORPORA = ("blocks", "conllu", "gigaword", "iwslt", "talks", "wikiextractor", "wikitext", "wmt")
FORMATS = ("auto", "text", *TABLES, *CORPORA)

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
# Other endings, as in "train.de" and "reviews.v2", tell files apart, so they belong to the stem.
_FORMAT_SUFFIXES = (
    ".txt",
    ".csv",
    ".tsv",
    ".tab",
    ".jsonl",
    ".ndjson",
    ".json",
    ".xlsx",
    ".parquet",
    ".arrow",
    ".feather",
)


@dataclasses.dataclass(frozen=True)
class TextFile:
    """A text file and how to read it. It can stand wherever a text file's path does.

    For example, `TextFile("reviews.csv", column="body")` reads one column of a table. The options
    have the names of the commands' reading flags. An option that is left as None is detected.

    Attributes:
        path: The file, the folder of a saved dataset, or "-" for standard input. A leading `~` is
            the home folder.
        column: The column that holds the texts: a name in any letter case, a number from 1, or
            in JSON, Parquet and Arrow a path such as "translation.en" or "data.*.text".
        format: "auto" to detect the format, a table's format such as "csv" or "jsonl", or a
            corpus's such as "wmt" or "conllu". "text" reads whole lines, whatever they hold.
        encoding: The name of a Python codec.
        delimiter: The character between a table's cells.
        quoting: Whether quotation marks around a cell belong to the table and not to the text.
        header: Whether a table's first row names its columns.
        sheet: The name of a workbook's sheet.
        side: The side of a WMT file, as in "ref", "en" or "ref:B".
    """

    path: PathLike
    _: dataclasses.KW_ONLY
    column: str | int | None = None
    format: str = "auto"
    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    header: bool | None = None
    sheet: str | None = None
    side: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"a text file is named by its path, not by {self.path!r:.60}")
        check_choice("format", self.format, FORMATS)
        if self.column is not None:
            _check_column(self.column)
        if self.delimiter is not None:
            _check_delimiter(self.delimiter)
        if self.encoding is not None:
            _check_encoding(self.encoding)

    @classmethod
    def of(cls, source: PathLike) -> "TextFile":
        """Returns `source` if it is a `TextFile`, and otherwise one with no options for it."""
        return source if isinstance(source, cls) else cls(source)

    def __fspath__(self) -> str:
        path = os.fspath(self.path)
        return os.fspath(expand_home(path)) if path.startswith("~") else path

    def __str__(self) -> str:
        return "standard input" if self.is_standard_input else os.fspath(self.path)

    @property
    def is_standard_input(self) -> bool:
        """Whether the path is "-"."""
        return self.path == STANDARD_INPUT

    @property
    def options(self) -> dict[str, Any]:
        """The options that differ from their defaults, by name."""
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.kw_only and getattr(self, field.name) != field.default
        }

    @property
    def suffix(self) -> str:
        """The file's suffix in lower case, apart from any compression: ".csv" for "a.CSV.gz"."""
        return self._unpacked_name().suffix.lower()

    @property
    def stem(self) -> str:
        """The file's name without the suffixes of its format and its compression."""
        name = self._unpacked_name()
        return name.stem if self.suffix in _FORMAT_SUFFIXES else name.name

    def _unpacked_name(self) -> PurePath:
        path = PurePath(str(self))
        return path.with_suffix("") if path.suffix.lower() in _COMPRESSION_SUFFIXES else path


def _check_column(column: object) -> None:
    if not isinstance(column, str):
        check_integer("column", column, 1)
    elif not column.strip():
        raise InputError("column must be a name or a number from 1, not empty")


def _check_delimiter(delimiter: object) -> None:
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '\0\r\n"':
        raise InputError(f"delimiter must be one character, not {delimiter!r}")


def _check_encoding(encoding: str) -> None:
    try:
        # `codecs.lookup` would also accept codecs that give no text, such as "zip".
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{encoding!r} is not a known text encoding") from error
