'''How to declare a command: as a function in a module of `commands/`, under its flags.

@command(*options.TEXTS, options.rows(), Flag("--times N", "copies of each", default=2))
def repeat(args: Namespace) -> None:
    """Print each sentence several times."""
    texts = [line.text * args.times for line in options.read_texts(args)]
    printing.save_rows(args, printing.as_rows(text=texts))
    printing.print_texts(texts)
'''

import dataclasses
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, Input, Output, TextInput, switch
from sentspace_jax.errors import InputError
from sentspace_jax.storage.outputs import check_file_output, check_still_free
from sentspace_jax.text.reading import TextFile

Run = Callable[[Namespace], int | None]  # returns the exit status, or None for 0


@dataclasses.dataclass(frozen=True)
class Command:
    """What `command` makes of a function."""

    run: Run
    parts: Sequence[Flag | Group]
    resumes: bool

    def add_to(self, parser: ArgumentParser) -> None:
        """Gives the command's own parser its flags."""
        parser.set_defaults(command=self)
        for part in self.parts:
            if isinstance(part, Flag):
                parser.add_argument(part.name, **part.options)
                continue
            group = parser.add_argument_group(part.title, part.note)
            group = group.add_mutually_exclusive_group() if part.exclusive else group
            for flag in part:
                group.add_argument(flag.name, **flag.options)

    def __call__(self, args: Namespace) -> int:
        """Completes and checks the parsed flags, and runs the command."""
        args.progress = not args.quiet
        flags = [one for part in self.parts for one in ([part] if isinstance(part, Flag) else part)]
        sources = []
        for flag in flags:
            given = getattr(args, flag.dest)
            if isinstance(flag, Input | Output) and given is not None:
                # A shell leaves the ~ of --output=~/name as it is.
                listed = given if isinstance(given, list) else [given]
                paths: list[Any] = [os.path.expanduser(path) for path in listed]  # noqa: PTH111
                if isinstance(flag, Input):
                    sources += paths
                if isinstance(flag, TextInput):
                    paths = [text_file(path, args) for path in paths]
                setattr(args, flag.dest, paths if isinstance(given, list) else paths[0])
        _check_outputs(args, [flag for flag in flags if isinstance(flag, Output)], sources)
        try:
            return self.run(args) or 0
        except KeyboardInterrupt as interrupt:
            if self.resumes:
                interrupt.args = ("; the same command resumes",)
            raise


def _check_outputs(args: Namespace, flags: Sequence[Output], sources: Sequence[str]) -> None:
    names: dict[Path, str] = {}
    for flag in flags:
        output = getattr(args, flag.dest)
        if output is None:
            continue
        may_exist = args.overwrite or flag.resumes
        path = check_file_output(output, flag.suffixes, overwrite=may_exist, inputs=sources)
        first = names.setdefault(path.resolve(), flag.name)
        if first != flag.name:
            raise InputError(f"{first} and {flag.name} both name {output}")


def still_free(args: Namespace, output: str) -> str:
    """The name of an `Output`, just before it is written. Another run may have taken it since."""
    check_still_free(Path(output), args.overwrite)
    return output


def command(*parts: Flag | Group, resumes: bool = False) -> Callable[[Run], Command]:
    """Makes a command of a function, whose docstring is its help.

    Every command also takes --quiet, which it reads as `args.progress`. One that `resumes` says so
    when it is interrupted. One with an `Output` also takes --overwrite.
    """
    if any(isinstance(part, Output) for part in parts):
        parts = (*parts, OVERWRITE)
    return lambda run: Command(run, [*parts, switch("--quiet", "show no progress")], resumes)


def values(args: object, flags: Iterable[Flag | str]) -> dict[str, Any]:
    """As keyword arguments, the values of those flags, or names, that the command has."""
    names = [flag.dest if isinstance(flag, Flag) else flag for flag in flags]
    return {name: getattr(args, name) for name in names if hasattr(args, name)}


def text_file(path: str, args: object) -> TextFile:
    """The file, with what the reading flags say: they are named as `TextFile`'s options are."""
    options = values(args, [field.name for field in dataclasses.fields(TextFile) if field.kw_only])
    if options.get("delimiter") in ("tab", "\\t"):
        options["delimiter"] = "\t"
    return TextFile(path, **options)
