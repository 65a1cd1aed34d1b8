"""The entry point, and the parser of every command in `commands/`."""

import argparse
import gc
import logging
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

from sentspace_jax import __version__
from sentspace_jax.cli.command import Command
from sentspace_jax.cli.commands import (
    agreement,
    analysis,
    capacity,
    export,
    info,
    learn,
    seq2seq,
    space,
    sweep,
    training,
)
from sentspace_jax.cli.help import Formatter, examples_section, section
from sentspace_jax.cli.process import among_hosts, command_streams, run_reporting_errors
from sentspace_jax.errors import InputError

_PURPOSE = """\
Turns a sentence into one vector that makes a frozen language model say it again. With such vectors
you can store and recover text, steer a model, and measure how much text one vector can hold.

Start with "sentspace recover". It makes the round trip with a small bundled model, so it needs no
download. To learn a steering vector from prompts and answers, use "sentspace learn".
"sentspace COMMAND --help" explains a command and gives examples."""
_EXAMPLES = (
    "sentspace recover",
    space.ENCODE_EXAMPLE,
    "sentspace decode owl.npz",
)
# The commands of these modules are listed under each heading.
_SECTIONS = {
    "commands for sentences and their vectors": (space, learn, export, info),
    "commands for experiments": (analysis, agreement, sweep, capacity),
    "commands for training": (training,),
}

_OBJECTS_PER_COLLECTION = 200_000


class _StoreOnce(argparse.Action):
    """Stores a flag's value, and refuses a second one, which argparse would let win silently."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        value: Any,
        flag: Any = None,
    ) -> None:
        given = vars(args).setdefault("given_flags", set())
        if flag is not None and self.dest in given:
            parser.error(f"{flag} was given twice, and it takes one value")
        given.add(self.dest)
        setattr(args, self.dest, value)


class _Parser(argparse.ArgumentParser):
    """A parser that raises `InputError` for bad usage, so that it is reported as any bad input."""

    def __init__(self, **options: Any) -> None:
        # Abbreviations would stop working whenever a later release adds a flag.
        super().__init__(**options, allow_abbrev=False, formatter_class=Formatter, add_help=False)
        self.register("action", None, _StoreOnce)
        self.add_argument("-h", "--help", action="help", help=argparse.SUPPRESS)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    """Builds the parser of `sentspace` and all its commands."""
    parser = _Parser(prog="sentspace")
    parser.add_argument(
        "--version", action="version", version=f"sentspace {__version__}", help=argparse.SUPPRESS
    )
    parser.usage = "%(prog)s COMMAND [flags]\n       %(prog)s --help | --version"
    choices = _add_subparsers(parser)
    sections = {title: _add_commands(choices, *modules) for title, modules in _SECTIONS.items()}
    sections["commands for training"]["seq2seq"] = seq2seq.__doc__ or ""
    parser.description = _overview(_PURPOSE, _EXAMPLES, sections)

    inner = choices.add_parser("seq2seq", usage="%(prog)s COMMAND [flags]")
    sections = {"commands": _add_commands(_add_subparsers(inner), seq2seq)}
    inner.description = _overview(seq2seq.__doc__ or "", seq2seq.translate.examples, sections)
    return parser


def _add_subparsers(parser: _Parser) -> "argparse._SubParsersAction[_Parser]":
    """Lets a parser take a command. `_overview` lists the commands, so argparse does not."""
    return parser.add_subparsers(
        prog=parser.prog, metavar="COMMAND", required=True, help=argparse.SUPPRESS
    )


def _add_commands(
    choices: "argparse._SubParsersAction[_Parser]", *modules: ModuleType
) -> dict[str, str]:
    """Adds each command that the modules declare, and returns their descriptions by name."""
    descriptions = {}
    for module in modules:
        for name, command in vars(module).items():
            if isinstance(command, Command):
                command.add_to(choices.add_parser(name))
                descriptions[name] = command.description
    return descriptions


def _overview(
    purpose: str, examples: Sequence[str], sections: Mapping[str, Mapping[str, str]]
) -> str:
    """Writes the help of a parser that takes a command.

    Args:
        purpose: The opening paragraphs.
        examples: The command lines to show.
        sections: For each heading, the descriptions of its commands by name.
    """
    width = max(len(name) for descriptions in sections.values() for name in descriptions)
    paragraphs = [purpose.strip(), examples_section(examples)]
    for title, descriptions in sections.items():
        lines = []
        for name, description in descriptions.items():
            summary, _, _ = description.partition("\n")
            lines.append(f"{name:{width}}  {summary}")
        paragraphs.append(section(title, lines))
    return "\n\n".join(paragraphs)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""

    def run() -> int:
        args = build_parser().parse_args(argv)
        level = logging.WARNING if args.quiet else logging.INFO
        with among_hosts(args), command_streams(level, first="loading"):
            return args.command(args)

    return run_reporting_errors(run)


def run_process() -> int:
    """Runs `main` in a process that does nothing else, and returns the exit status.

    Importing and tracing make many objects and little garbage. Python's collector would search
    those objects all along and again at exit, which takes a fifth of a short command's time. So the
    collector runs less often here, and the objects are frozen before the exit.
    """
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        return main()
    finally:
        gc.freeze()
