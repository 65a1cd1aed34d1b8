"""The entry point, and the parser of every command in `commands/`."""

import argparse
import gc
import logging
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from sentspace_jax import __version__
from sentspace_jax.cli.command import Command
from sentspace_jax.cli.commands import analysis, export, info, seq2seq, space, sweep, training
from sentspace_jax.cli.process import among_hosts, command_streams, run_reporting_errors
from sentspace_jax.errors import InputError

_OBJECTS_A_COLLECTION = 200_000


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
    def __init__(self, **options: Any) -> None:
        # Abbreviations would stop working whenever a later release adds a flag.
        super().__init__(**options, allow_abbrev=False)
        self.register("action", None, _StoreOnce)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    """The parser for every command."""
    purpose = "Turn a sentence into one vector that makes a frozen language model say it."
    parser = _Parser(prog="sentspace", description=purpose)
    parser.add_argument("--version", action="version", version=f"sentspace {__version__}")
    commands = _add_commands(parser, space, export, info, analysis, sweep, training)
    inner = commands.add_parser("seq2seq", help=seq2seq.__doc__, description=seq2seq.__doc__)
    _add_commands(inner, seq2seq)
    return parser


def _add_commands(parser: _Parser, *modules: ModuleType) -> "argparse._SubParsersAction[_Parser]":
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in modules:
        for name, command in vars(module).items():
            if isinstance(command, Command):
                purpose = command.run.__doc__
                command.add_to(commands.add_parser(name, help=purpose, description=purpose))
    return commands


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""

    def run() -> int:
        args = build_parser().parse_args(argv)
        level = logging.WARNING if args.quiet else logging.INFO
        with among_hosts(args), command_streams(level, first="loading"):
            return args.command(args)

    return run_reporting_errors(run)


def run_process() -> int:
    """`main`, in a process of its own.

    Importing and tracing make many objects and little garbage. Searching them for it, as Python
    does all along and again at exit, would take a fifth of a short command's time.
    """
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    try:
        return main()
    finally:
        gc.freeze()
