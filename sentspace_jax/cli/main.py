"""The entry point: picks a command, and turns bad input into one line and exit status 2."""

import argparse
import contextlib
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from sentspace_jax import __version__
from sentspace_jax.cli import (
    agreement,
    benchmark,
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
from sentspace_jax.runtime import signals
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
    "benchmark": benchmark,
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
        level = logging.WARNING if arguments.quiet else logging.INFO
        with among_hosts(arguments), command_streams(level):
            try:
                inputs.describe_files(arguments)
                return arguments.run(arguments)
            except KeyboardInterrupt as interrupt:
                if arguments.resumes:
                    interrupt.args = ("; the same command resumes",)
                raise

    return run_reporting_errors(run)


@contextlib.contextmanager
def among_hosts(flags: object) -> Iterator[None]:
    """Joins the hosts that the flags name, before anything can fail unknown to the others."""
    place = [getattr(flags, name, None) for name in ("coordinator", "host_count", "host_index")]
    if not getattr(flags, "distributed", False) and place == [None] * 3:
        yield
        return
    from sentspace_jax.runtime import hosts

    def explain(error: BaseException) -> tuple[int, str]:
        if known := _explain(error):
            return known
        traceback.print_exception(error)
        return 1, f"{type(error).__name__}: {error}".splitlines()[0]

    def report(failure: hosts.Failure, own: bool) -> None:
        source = "" if own or failure.status > 128 else f"host {failure.host}: "
        _report(failure.status, source + failure.message)
        sys.stdout.flush()

    hosts.join(*place)
    with hosts.exiting_together(explain, report):
        yield


def run_reporting_errors(run: Callable[[], int]) -> int:
    """The exit status of `run`, or of the fault that stopped it, which gets one line."""
    with contextlib.ExitStack() as stack:
        nowhere = stack.enter_context(Path(os.devnull).open("w"))
        stderr: Any = Expendable(sys.stderr or nowhere)
        stack.enter_context(contextlib.redirect_stdout(sys.stdout or nowhere))
        stack.enter_context(contextlib.redirect_stderr(stderr))
        stack.enter_context(signals.terminating_like_ctrl_c())
        try:
            status = run()
            sys.stdout.flush()
        except BaseException as error:
            if not (known := _explain(error)):
                raise
            status, message = known
            _report(status, message)
        return status


def _explain(error: BaseException) -> tuple[int, str] | None:
    """The exit status and the message of a fault, or None for a bug."""
    match error:
        case KeyboardInterrupt():
            return 128 + signals.number_of(error), f"interrupted{error}"
        case BrokenPipeError():
            discard(sys.stdout)
            return 128 + 13, ""
        case InputError() | MissingExtraError():
            return _BAD_INPUT, str(error)
        case OSError():
            try:
                sys.stdout.flush()
            except OSError:
                discard(sys.stdout)
                return _BAD_INPUT, f"standard output: {error.strerror}"
            named = f"{error.filename}: {error.strerror}"
            return _BAD_INPUT, named if error.filename else str(error)
    exhausted = isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" in str(error)
    if exhausted or isinstance(error, MemoryError):
        return _BAD_INPUT, "out of memory: choose smaller batches, or a smaller model or dim"
    return None


def _report(status: int, message: str) -> None:
    if message or status < 128:
        kind = "error: " if status < 128 else ""
        print(f"sentspace: {kind}{printable(message)}", file=sys.stderr)
