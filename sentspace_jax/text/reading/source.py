"""A file to read, with whatever its user has said about it."""

import dataclasses
import io
import os
import re
from pathlib import PurePath
from typing import Any

from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.storage.files import PathLike

STANDARD_INPUT = "-"
FORMATS = ("auto", "text", "csv", "tsv", "jsonl")

_SUFFIXES = {
    "txt": "text",
    "csv": "csv",
    **dict.fromkeys(("tsv", "tab"), "tsv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
}
_NAME = re.compile(rf"(.*?)(?:\.({'|'.join(_SUFFIXES)}))?(?:\.(?:gz|bz2|xz))?", re.I | re.S)


@dataclasses.dataclass(frozen=True)
class TextFile:
    """Stands wherever the path of a text file does. What is not given is detected.

    Attributes:
      path: a file, or "-" for standard input.
      column: of a table or JSON Lines: a name in any case, or a number from 1.
      format: "text", "csv", "tsv" or "jsonl"; `prepare` has more.
      encoding: any of Python's text encodings.
      delimiter: the character between a table's cells.
      quoting: whether quotation marks around a cell belong to the table rather than the text.
    """

    path: PathLike
    _: dataclasses.KW_ONLY
    column: str | int | None = None
    format: str = "auto"
    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.path, str | os.PathLike):
            raise InputError(f"a text file is named by its path, not by {self.path!r:.60}")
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
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)[1:]
            if getattr(self, field.name) != field.default
        }

    @property
    def stem(self) -> str:
        """Its name, without the suffixes of format and compression."""
        return self._name_parts[0]

    @property
    def named_format(self) -> str | None:
        """The format that its suffix suggests."""
        return _SUFFIXES.get(self._name_parts[1].lower())

    @property
    def _name_parts(self) -> tuple[str, ...]:
        found = _NAME.fullmatch(PurePath(str(self)).name)
        return found.groups("") if found else ("", "")
