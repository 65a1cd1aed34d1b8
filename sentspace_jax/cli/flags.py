"""Flags as values, which commands can share, and which say what files a command reads or writes."""

import functools
from argparse import BooleanOptionalAction
from collections.abc import Sequence
from typing import Any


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
    """Names a file to write, which is checked before the command starts.

    Its name must end in one of `suffixes`, or have none. If it `resumes`, the library decides
    whether a file that exists is the job's own.
    """

    def __init__(
        self, usage: str, help: str, suffixes: Sequence[str], resumes: bool = False, **options: Any
    ) -> None:
        super().__init__(usage, help, **options)
        self.suffixes, self.resumes = suffixes, resumes


class Group(list[Flag]):
    """Flags that `--help` shows under one title. Of `exclusive` ones, only one may be given."""

    def __init__(self, title: str, *flags: Flag, note: str | None = None, exclusive: bool = False):
        super().__init__(flags)
        self.title, self.note, self.exclusive = title, note, exclusive
