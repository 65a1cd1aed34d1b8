"""Flags as values, so that commands can share them and can say which files they read or write."""

import functools
from argparse import BooleanOptionalAction
from collections.abc import Sequence
from typing import Any


class Flag:
    """An option or a positional argument of a command.

    Args:
        usage: The name, and any placeholder for the value, as in "--top N" or "files FILE".
        help: Whole sentences for `--help`.
        shown_default: What `--help` gives as the default, where the library chooses the value.
        **options: Further arguments for argparse's `add_argument`. A `default` that is a number or
            a string gives the flag its type, and `--help` shows it.

    Attributes:
        name: The name, as in "--max-tokens".
        dest: The attribute of the parsed arguments that holds the value, as in "max_tokens".
        options: All keyword arguments for `add_argument`.
    """

    def __init__(
        self, usage: str, help: str, *, shown_default: object = None, **options: Any
    ) -> None:
        self.name, _, placeholder = usage.partition(" ")
        self.dest = options.get("dest", self.name.removeprefix("--").replace("-", "_"))
        self.options: dict[str, Any] = options
        if placeholder:
            self.options["metavar"] = placeholder
        default = options.get("default")
        if type(default) in (int, float, str):
            self.options["type"] = type(default)
            shown_default = default
        if shown_default is not None:
            help += f" Default: {shown_default}."
        self.options["help"] = help

    @property
    def is_positional(self) -> bool:
        """Whether the value is given by its place, without a name."""
        return not self.name.startswith("-")


switch = functools.partial(Flag, action="store_true")  # A flag that takes no value.
toggle = functools.partial(Flag, action=BooleanOptionalAction)  # A pair, --NAME and --no-NAME.
many = functools.partial(Flag, action="append")  # A flag that may be given several times.

OVERWRITE = switch(
    "--overwrite", "Replace an output that exists. An input or a model is never replaced."
)


def _split(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def listed(usage: str, help: str, default: str = "", **more: Any) -> Flag:
    """Returns a flag whose value is a list, with commas between its entries."""
    return Flag(
        usage, help, shown_default=default or None, type=_split, default=_split(default), **more
    )


class Input(Flag):
    """A flag that names files or a model folder to read, which no `Output` may replace."""


class TextInput(Input):
    """An `Input` of text. The command gets each path as a `TextFile`, set by the reading flags."""


class Output(Flag):
    """A flag that names a file to write. The name is checked before the command starts.

    Args:
        usage: As for `Flag`.
        help: As for `Flag`.
        suffixes: The suffixes that the file's name may have. It may also have none.
        resumes: Whether the file may exist without --overwrite. The library then decides whether
            the file is this job's own.
        **options: As for `Flag`.
    """

    def __init__(
        self, usage: str, help: str, suffixes: Sequence[str], resumes: bool = False, **options: Any
    ) -> None:
        super().__init__(usage, help, **options)
        self.suffixes = suffixes
        self.resumes = resumes


class Group(list[Flag]):
    """Flags that `--help` shows under one title.

    Args:
        title: The heading.
        *flags: The flags.
        note: Sentences that stand between the heading and the flags.
        exclusive: Whether at most one of the flags may be given.
        secondary: Whether most users can do without the group, as they can without the flags about
            file formats. `--help` shows such groups after all others.
    """

    def __init__(
        self,
        title: str,
        *flags: Flag,
        note: str | None = None,
        exclusive: bool = False,
        secondary: bool = False,
    ) -> None:
        super().__init__(flags)
        self.title = title
        self.note = note
        self.exclusive = exclusive
        self.secondary = secondary
