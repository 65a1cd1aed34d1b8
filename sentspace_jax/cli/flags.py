"""Flags as values, which commands can share, and which say what files a command reads or writes."""

import functools
import logging
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import MODEL_FILES, check_writable, is_open_as
from sentspace_jax.text.reading.source import STANDARD_INPUT

logger = logging.getLogger(__name__)

_TABLE_SUFFIXES = ".csv", ".tsv", ".jsonl", ".xlsx", ".parquet"


class Flag:
    """An option or a positional argument, as its name and any metavar: "--top N", "files FILE".

    `options` go to argparse's `add_argument`. A default that is a number or a string gives the
    flag its type, and is added to its help.
    """

    def __init__(self, usage: str, help: str, **options: Any) -> None:
        self.name, _, metavar = usage.partition(" ")
        self.dest = options.get("dest", self.name.removeprefix("--").replace("-", "_"))
        self.options: dict[str, Any] = options | {"help": help}
        if metavar:
            self.options["metavar"] = metavar
        if type(default := options.get("default")) in (int, float, str):
            self.options |= {"type": type(default), "help": f"{help} (default: {default})"}


switch = functools.partial(Flag, action="store_true")
toggle = functools.partial(Flag, action=BooleanOptionalAction)  # --NAME and --no-NAME
OVERWRITE = switch("--overwrite", "replace an output that exists; never an input or a model")
many = functools.partial(Flag, action="append")  # may be given several times


class Input(Flag):
    """Names files or a model folder, which no `Output` may replace."""


class TextInput(Input):
    """The command gets each path as a `TextFile`, with what the reading flags say."""


class Output(Flag):
    """Names a file to write, which is checked before the command starts."""

    def check(self, args: Namespace, sources: Iterable[str]) -> None:
        """Refuses it if it is unwritable, or is a source: a file, stdin or a model's file."""
        if (output := getattr(args, self.dest)) is None:
            return
        if output == STANDARD_INPUT:
            raise InputError(f"{self.name} takes a file name, not -")
        check_writable(output)
        for source in sources if Path(output).is_file() else ():
            paths = [Path(source), *(Path(source) / name for name in MODEL_FILES)]
            is_stdin = source == STANDARD_INPUT and is_open_as(output, 0)
            if is_stdin or any(path.is_file() and path.samefile(output) for path in paths):
                raise InputError(f"{self.name} {output} would overwrite the input")
        if not isinstance(self, RowsOutput) and Path(output).suffix.lower() in _TABLE_SUFFIXES:
            usage = f"{self.name} {self.options['metavar']}"
            logger.warning(f"{output} is named like a table, but {usage} writes no table")


class RowsOutput(Output):
    """Names a file of rows, whose name chooses their format."""


class Group(list[Flag]):
    """Flags that `--help` shows under one title. Of `exclusive` ones, only one may be given."""

    def __init__(self, title: str, *flags: Flag, note: str | None = None, exclusive: bool = False):
        super().__init__(flags)
        self.title, self.note, self.exclusive = title, note, exclusive
