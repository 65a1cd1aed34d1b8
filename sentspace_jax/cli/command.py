'''How a command is declared: as a function in a module of `commands/`, under its flags.

@command(
    *options.TEXTS,
    options.rows(),
    Flag("--times N", "The number of copies of each sentence.", default=2),
    examples=['sentspace repeat --text "Again." --times 3'],
)
def repeat(args: Namespace) -> None:
    """Prints each sentence several times."""
    texts = [line.text * args.times for line in options.read_texts(args)]
    printing.save_rows(args, printing.as_rows(text=texts))
    printing.print_texts(texts)
'''

import dataclasses
import inspect
import os
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, Input, Output, TextInput, switch
from sentspace_jax.cli.help import examples_section, usage_line
from sentspace_jax.errors import InputError
from sentspace_jax.storage.outputs import check_file_output, check_still_free
from sentspace_jax.text.reading import TextFile
from sentspace_jax.text.reading.saved_datasets import is_saved_dataset, records_of

Run = Callable[[Namespace], int | None]  # It returns the exit status, or None for 0.

_QUIET = switch("--quiet", "Show no progress bars or notices. Warnings are still shown.")


@dataclasses.dataclass(frozen=True)
class Command:
    """One command of `sentspace`, as the decorator `command` makes it.

    Attributes:
        run: The function that does the work. Its docstring is the command's help.
        groups: All flags, grouped and ordered as `--help` shows them.
        examples: The command lines that `--help` shows.
        resumes: Whether the same command goes on with interrupted work.
    """

    run: Run
    groups: Sequence[Group]
    examples: Sequence[str]
    resumes: bool

    @property
    def description(self) -> str:
        """What the command does. The first line is a summary for the list of commands."""
        return inspect.getdoc(self.run) or ""

    @property
    def flags(self) -> list[Flag]:
        """The flags of all groups."""
        return [flag for group in self.groups for flag in group]

    def add_to(self, parser: ArgumentParser) -> None:
        """Gives the command's own parser its help and its flags."""
        parser.set_defaults(command=self)
        # Python 3.11's argparse takes a number such as -1e-3 for a flag, and has no option for it.
        # The public way is to rewrite argv, which needs a second parser to tell values from flags.
        vars(parser)["_negative_number_matcher"] = re.compile(r"-\.?\d")
        parser.usage = usage_line(self.flags)
        parser.description = f"{self.description}\n\n{examples_section(self.examples)}"
        for group in self.groups:
            section = parser.add_argument_group(group.title, group.note)
            holder = section.add_mutually_exclusive_group() if group.exclusive else section
            for flag in group:
                holder.add_argument(flag.name, **flag.options)

    def __call__(self, args: Namespace) -> int:
        """Completes and checks the parsed flags, runs the command, and returns its exit status."""
        args.progress = not args.quiet
        inputs = []
        for flag in self.flags:
            if isinstance(flag, Input):
                inputs += _resolve_paths(args, flag)
            elif isinstance(flag, Output):
                _resolve_paths(args, flag)
        _check_outputs(args, [flag for flag in self.flags if isinstance(flag, Output)], inputs)
        try:
            return self.run(args) or 0
        except KeyboardInterrupt as interrupt:
            if self.resumes:
                remarks = ["the same command resumes", *getattr(interrupt, "__notes__", [])]
                interrupt.args = ("".join(f"; {remark}" for remark in remarks),)
            raise


def command(
    *parts: Flag | Group, examples: Sequence[str], resumes: bool = False
) -> Callable[[Run], Command]:
    """Returns a decorator that makes a command of a function.

    Every command also takes --quiet, and finds its opposite in `args.progress`. A command with an
    `Output` also takes --overwrite.

    Args:
        *parts: The flags, alone or in groups. Those that stand alone are the command's main flags,
            which `--help` shows first.
        examples: Command lines that work when they are run in order from the repository's root.
        resumes: Whether the same command goes on with interrupted work. It then says so when it is
            interrupted.
    """
    alone = [part for part in parts if isinstance(part, Flag)]
    if any(isinstance(flag, Output) for flag in alone):
        alone.append(OVERWRITE)
    arguments = Group("arguments", *(flag for flag in alone if flag.is_positional))
    main = Group("main flags", *(flag for flag in alone if not flag.is_positional), _QUIET)
    others = [part for part in parts if isinstance(part, Group)]
    others.sort(key=lambda group: group.secondary)
    return lambda run: Command(run, [arguments, main, *others], examples, resumes)


def _resolve_paths(args: Namespace, flag: Input | Output) -> list[str]:
    """Expands any ~ in a flag's paths, and makes those of a `TextInput` into `TextFile` objects.

    Returns:
        The expanded paths, and those of the records in a saved dataset. The flag's value in `args`
        is changed in place.
    """
    given = getattr(args, flag.dest)
    if given is None:
        return []
    listed = given if isinstance(given, list) else [given]
    # A shell leaves the ~ of --output=~/name as it is.
    paths = [os.path.expanduser(path) for path in listed]  # noqa: PTH111
    resolved = [text_file(path, args) for path in paths] if isinstance(flag, TextInput) else paths
    setattr(args, flag.dest, resolved if isinstance(given, list) else resolved[0])
    datasets = filter(is_saved_dataset, paths if isinstance(flag, TextInput) else [])
    return [*paths, *(str(file) for folder in datasets for file in records_of(folder))]


def _check_outputs(args: Namespace, flags: Sequence[Output], inputs: Sequence[str]) -> None:
    """Refuses an output that may not be written, and two outputs that are the same file."""
    flag_by_path: dict[Path, str] = {}
    for flag in flags:
        output = getattr(args, flag.dest)
        if output is None:
            continue
        may_exist = args.overwrite or flag.resumes
        path = check_file_output(output, flag.suffixes, overwrite=may_exist, inputs=inputs)
        first = flag_by_path.setdefault(path.resolve(), flag.name)
        if first != flag.name:
            raise InputError(f"{first} and {flag.name} both name {output}")


def still_free(args: Namespace, output: str) -> str:
    """Checks an `Output` again just before it is written, and returns its name.

    Another run may have written a file of that name since this command started.
    """
    check_still_free(Path(output), args.overwrite)
    return output


def values(args: object, flags: Iterable[Flag | str]) -> dict[str, Any]:
    """Collects parsed values as keyword arguments for the library.

    Args:
        args: The parsed flags, from argparse or absl.
        flags: The wanted flags, or their attributes' names. Any that `args` lacks are left out.
    """
    names = [flag.dest if isinstance(flag, Flag) else flag for flag in flags]
    return {name: getattr(args, name) for name in names if hasattr(args, name)}


def text_file(path: str, args: object) -> TextFile:
    """Makes the `TextFile` for a path. The reading flags in `args` are named as its options are."""
    options = values(args, [field.name for field in dataclasses.fields(TextFile) if field.kw_only])
    if options.get("delimiter") in ("tab", "\\t"):
        options["delimiter"] = "\t"
    return TextFile(path, **options)
