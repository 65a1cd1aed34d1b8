"""The entry point: picks a command, and turns bad input into one line and exit status 2."""

import argparse
import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from sentspace_jax import __version__
from sentspace_jax.cli import (
    agreement,
    decode,
    encode,
    generate,
    inputs,
    interpolate,
    neighbours,
    neurons,
    prepare,
    recover,
    score,
    seq2seq,
    steer,
    train,
)
from sentspace_jax.cli.terminal import Expendable, command_streams, discard
from sentspace_jax.errors import InputError, MissingExtraError
from sentspace_jax.text.display import printable

_COMMANDS = {
    "recover": recover,
    "encode": encode,
    "decode": decode,
    "score": score,
    "generate": generate,
    "neurons": neurons,
    "agreement": agreement,
    "interpolate": interpolate,
    "steer": steer,
    "neighbours": neighbours,
    "prepare": prepare,
    "train": train,
    "seq2seq": seq2seq,
}
_BAD_INPUT = 2


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    """The parser for every command."""
    parser = _Parser(
        prog="sentspace",
        description="Turn a sentence into one vector that makes a frozen language model say it.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"sentspace {__version__}")
    _add_commands(parser, _COMMANDS)
    return parser


def _add_commands(parser: argparse.ArgumentParser, modules: Mapping[str, ModuleType]) -> None:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in modules.items():
        # Abbreviations would stop working whenever a later release adds a flag.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        if hasattr(module, "COMMANDS"):
            _add_commands(command, module.COMMANDS)
            continue
        module.add_arguments(command)
        command.add_argument("--quiet", action="store_true", help="show no progress")
        command.set_defaults(run=module.run, resumes=getattr(module, "RESUMES", False))


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""

    def run() -> int:
        arguments = build_parser().parse_args(argv)
        inputs.describe_files(arguments)
        with command_streams(logging.WARNING if arguments.quiet else logging.INFO):
            try:
                return arguments.run(arguments)
            except KeyboardInterrupt:
                if arguments.resumes:
                    raise KeyboardInterrupt("; the same command resumes") from None
                raise

    return run_reporting_errors(run)


def run_reporting_errors(run: Callable[[], int]) -> int:
    """The exit status of `run`, or of the fault that stopped it, which gets one line."""
    with contextlib.ExitStack() as stack:
        nowhere = stack.enter_context(Path(os.devnull).open("w"))
        stderr: Any = Expendable(sys.stderr or nowhere)
        stack.enter_context(contextlib.redirect_stdout(sys.stdout or nowhere))
        stack.enter_context(contextlib.redirect_stderr(stderr))
        return _status_of(run)


def _status_of(run: Callable[[], int]) -> int:
    try:
        status = run()
        sys.stdout.flush()
    except BrokenPipeError:
        discard(sys.stdout)
        return 128 + 13
    except (InputError, MissingExtraError) as error:
        return _fail(str(error))
    except OSError as error:
        try:
            sys.stdout.flush()
        except OSError:
            discard(sys.stdout)
            return _fail(f"standard output: {error.strerror}")
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return _fail("out of memory: choose smaller batches, or a smaller model or dim")
    except KeyboardInterrupt as advice:
        print(f"sentspace: interrupted{advice}", file=sys.stderr)
        return 128 + signal.SIGINT
    return status


def _fail(message: str) -> int:
    print(f"sentspace: error: {printable(message)}", file=sys.stderr)
    return _BAD_INPUT
