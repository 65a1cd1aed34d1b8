"""A file to read, with whatever its user has said about it."""

import dataclasses
import io
import os
import re
from pathlib import PurePath
from typing import Any

from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.storage.files import PathLike

STANDARD_INPUT = "-"
TABLES = ("csv", "tsv", "jsonl", "json")
CORPORA = ("blocks", "conllu", "gigaword", "iwslt", "talks", "wikiextractor", "wikitext", "wmt")
FORMATS = ("auto", "text", *TABLES, *CORPORA)

_SUFFIXES = {"txt": "text", "csv": "csv", "tsv": "tsv", "tab": "tsv", "xlsx": None, "parquet": None}
_SUFFIXES |= dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl")
_NAME = re.compile(rf"(?is)^(.*?)(?:\.({'|'.join(_SUFFIXES)}))?(?:\.(?:gz|bz2|xz|zst))?\Z")


@dataclasses.dataclass(frozen=True)
class TextFile:
    """Stands wherever a text file's path does. It takes the reading flags; None is detected."""

    path: PathLike  # or "-" for standard input
    _: dataclasses.KW_ONLY
    column: str | int | None = None  # a name in any case, a dotted path, or a number from 1
    format: str = "auto"
    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None  # whether quotation marks around a cell belong to the table
    header: bool | None = None  # whether a table's first row names its columns
    sheet: str | None = None  # of a workbook
    side: str | None = None  # of a WMT file, as in "ref", "en" or "ref:B"

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"a text file is named by its path, not by {self.path!r:.60}")
        check_choice("format", self.format, FORMATS)
        if not isinstance(self.column, str | None):
            check_integer("column", self.column, 1)
        elif self.column is not None and not self.column.strip():
            raise InputError("column must be a name or a number from 1, not empty")
        if self.delimiter is not None and not re.fullmatch(r'[^\0\r\n"]', str(self.delimiter)):
            raise InputError(f"delimiter must be one character, not {self.delimiter!r}")
        try:
            io.TextIOWrapper(io.BytesIO(), "utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError, ValueError) as error:
            raise InputError(f"{self.encoding!r} is not a known text encoding") from error

    @classmethod
    def of(cls, source: PathLike) -> "TextFile":
        """The source itself, or a path with nothing said about it."""
        return source if isinstance(source, cls) else cls(source)

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return "standard input" if self.is_standard_input else os.fspath(self.path)

    @property
    def is_standard_input(self) -> bool:
        return self.path == STANDARD_INPUT

    @property
    def options(self) -> dict[str, Any]:
        """Those that were given."""
        values = {field: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        return {field.name: value for field, value in values.items() if value != field.default}

    @property
    def stem(self) -> str:
        """Its name, without the suffixes of format and compression."""
        return _NAME.findall(PurePath(str(self)).name)[0][0]

    @property
    def named_format(self) -> str | None:
        """The format that its suffix suggests."""
        return _SUFFIXES.get(_NAME.findall(PurePath(str(self)).name)[0][1].lower())
