'''How to declare a command: as a function in a module of `commands/`, under its flags.

@command(*options.TEXTS, options.rows(), Flag("--times N", "copies of each", default=2))
def repeat(args: Namespace) -> None:
    """Print each sentence several times."""
    texts = [line.text * args.times for line in options.read_texts(args)]
    printing.save_rows(args, printing.as_rows(text=texts))
    printing.print_texts(texts)
'''

import dataclasses
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from sentspace_jax.cli.flags import Flag, Group, Input, Output, TextInput, switch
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
            if isinstance(flag, Input) and (given := getattr(args, flag.dest)) is not None:
                paths = given if isinstance(given, list) else [given]
                sources += paths
                if isinstance(flag, TextInput):
                    files = [text_file(path, args) for path in paths]
                    setattr(args, flag.dest, files if isinstance(given, list) else files[0])
        for flag in flags:
            if isinstance(flag, Output):
                flag.check(args, sources)
        try:
            return self.run(args) or 0
        except KeyboardInterrupt as interrupt:
            if self.resumes:
                interrupt.args = ("; the same command resumes",)
            raise


def command(*parts: Flag | Group, resumes: bool = False) -> Callable[[Run], Command]:
    """Makes a command of a function, whose docstring is its help.

    Every command also takes --quiet, which it reads as `args.progress`. One that `resumes` says so
    when it is interrupted.
    """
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
