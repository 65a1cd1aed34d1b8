"""What surrounds a command or a launcher: its streams, the other hosts, and its exit status."""

import contextlib
import io
import logging
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

from sentspace_jax.cli.heartbeat import heartbeat
from sentspace_jax.errors import InputError, MissingExtraError
from sentspace_jax.process import signals
from sentspace_jax.text import reading
from sentspace_jax.text.display import printable

_BAD_INPUT = 2
_SIGNALLED = 128  # plus the signal's number, as shells report it
_SIGPIPE = 13


def run_reporting_errors(run: Callable[[], int]) -> int:
    """The exit status of `run`, or of the fault that stopped it, which gets one line."""
    with (
        Path(os.devnull).open("w") as nowhere,
        contextlib.redirect_stdout(sys.stdout or nowhere),
        contextlib.redirect_stderr(_Expendable(sys.stderr or nowhere)),
        signals.terminating_like_ctrl_c(),
    ):
        try:
            status = run()
            sys.stdout.flush()
        except BaseException as error:
            if not (known := _explain(error)):
                raise
            status, message = known
            _report(status, message)
        return status


@contextlib.contextmanager
def among_hosts(flags: object) -> Iterator[None]:
    """Joins any hosts that the flags name, before anything can fail unknown to the others."""
    place = [getattr(flags, name, None) for name in ("coordinator", "host_count", "host_index")]
    if not getattr(flags, "distributed", False) and place == [None] * 3:
        yield
        return
    from sentspace_jax.jobs import hosts

    def explain(error: BaseException) -> tuple[int, str]:
        if known := _explain(error):
            return known
        traceback.print_exception(error)
        return 1, f"{type(error).__name__}: {error}".splitlines()[0]

    def report(failure: hosts.Failure, own: bool) -> None:
        source = "" if own or failure.status > _SIGNALLED else f"host {failure.host}: "
        _report(failure.status, source + failure.message)
        sys.stdout.flush()

    hosts.join(*place)
    with hosts.exiting_together(explain, report):
        yield


def is_leader() -> bool:
    """Whether this is the one host that reports."""
    import jax

    return jax.process_index() == 0


def _explain(error: BaseException) -> tuple[int, str] | None:
    """The exit status and the message of a fault, or None for a bug."""
    match error:
        case KeyboardInterrupt():
            return _SIGNALLED + signals.number_of(error), f"interrupted{error}"
        case BrokenPipeError():
            _discard(sys.stdout)
            return _SIGNALLED + _SIGPIPE, ""
        case InputError() | MissingExtraError():
            return _BAD_INPUT, str(error)
        case OSError():
            try:
                sys.stdout.flush()
            except OSError:
                _discard(sys.stdout)
                return _BAD_INPUT, f"standard output: {error.strerror}"
            named = f"{error.filename}: {error.strerror}"
            return _BAD_INPUT, named if error.filename else str(error)
    exhausted = isinstance(error, RuntimeError) and "RESOURCE_EXHAUSTED" in str(error)
    if exhausted or isinstance(error, MemoryError):
        return _BAD_INPUT, "out of memory: choose smaller batches, or a smaller model or dim"
    if (platforms := os.getenv("JAX_PLATFORMS")) and _jax_cannot_start(error):
        return _BAD_INPUT, (
            f"JAX_PLATFORMS is {platforms}, which JAX cannot start on this machine: "
            "unset it, set it to cpu, or install JAX for that platform"
        )
    return None


def _jax_cannot_start(error: BaseException) -> bool:
    """Tries it again: for a missing GPU, JAX raises a bare `AssertionError`."""
    if not isinstance(error, Exception):  # as after --help
        return False
    import jax

    try:
        jax.devices()
    except Exception:
        return True
    # If only a later platform of a list failed, a second try makes do with the earlier ones.
    return "JAX_PLATFORMS" in str(error)


def _report(status: int, message: str) -> None:
    if status < _SIGNALLED:
        message = f"error: {message}"
    if message:
        print(f"sentspace: {printable(message)}", file=sys.stderr)


@contextlib.contextmanager
def command_streams(level: int, first: str = "working") -> Iterator[None]:
    """Makes results UTF-8 in any locale, and sends the library's notices to standard error.

    At the level INFO, a silence there is broken too, with the `first` activity or a later one.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    library = logging.getLogger("sentspace_jax")
    handlers, propagate, old_level = library.handlers, library.propagate, library.level
    # absl, which orbax uses, gives the root logger a handler that would print each notice again.
    library.handlers, library.propagate = [_NoticeHandler()], False
    library.setLevel(level)
    speaking = heartbeat(lambda: getattr(sys.stderr, "last_output", 0.0), first)
    try:
        with speaking if level <= logging.INFO else contextlib.nullcontext():
            yield
    finally:
        library.handlers, library.propagate = handlers, propagate
        library.setLevel(old_level)


class _NoticeHandler(logging.Handler):
    """Writes above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = record.getMessage()
        if record.name.startswith(reading.__name__):  # some files are read several times
            if message in self._shown:
                return
            self._shown.add(message)
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + printable(message), file=sys.stderr)


class _Expendable:
    """Standard error, whose closed pipe or full disk must not stop the work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.last_output = stream, 0.0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self.last_output = time.monotonic()
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            _discard(self._stream)
        return len(text)


def _discard(stream: TextIO) -> None:
    """Sends a broken stream nowhere. Python flushes it once more at exit, and would fail again."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
