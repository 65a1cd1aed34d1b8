"""What surrounds a command or a launcher: its streams, the other hosts, and its exit status."""

import contextlib
import io
import logging
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TextIO

from sentspace_jax.cli.heartbeat import heartbeat
from sentspace_jax.errors import InputError, MissingExtraError
from sentspace_jax.process import signals
from sentspace_jax.text import reading
from sentspace_jax.text.display import printable

_FAILED = 1
_BAD_INPUT = 2
_SIGNALLED = 128  # plus the signal's number, as shells report it
_SIGPIPE = 13
# How long a host that has failed waits for the others to fail too, before it exits without them.
_SECONDS_TO_LEAVE = 10
# Gloo carries JAX's collective operations between CPUs.
_GLOO_FAILURE = re.compile(r"\bGloo [\w -]+ failed")


def run_reporting_errors(run: Callable[[], int]) -> int:
    """Calls `run`, and turns bad input, a system error or a signal into one line on standard error.

    Args:
        run: The command's work, which returns an exit status. If it raises an exception that
            points to a bug, the exception is raised again, so that its traceback is shown.

    Returns:
        The exit status: that of `run`, 2 after an error, or 128 plus the number of a signal.
    """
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
            known = _explain(error)
            if known is None:
                raise
            status, message = known
            _report(status, message)
        return status


@contextlib.contextmanager
def among_hosts(flags: object) -> Iterator[None]:
    """Runs the block as one of several hosts, if the flags name any.

    The block ends only when it has ended on every host, so no host reports success for a job that
    failed on another. If the block raises an exception, this host reports it and exits.

    Args:
        flags: Parsed flags, which may have the attributes `distributed`, `coordinator`,
            `host_count` and `host_index`.
    """
    place = [getattr(flags, name, None) for name in ("coordinator", "host_count", "host_index")]
    if not getattr(flags, "distributed", False) and place == [None] * 3:
        yield
        return
    from sentspace_jax.jobs import hosts

    hosts.join(*place)
    try:
        # The first barrier starts JAX's backends, which the hosts must do within two minutes of
        # each other. It therefore comes before any slow work, such as reading the input.
        hosts.wait_for_all("the start of the command")
        yield
        # JAX aborts all hosts if they exit more than five minutes apart.
        hosts.wait_for_all("the end of the command")
    except BaseException as error:
        _exit_after_failure(error)


def _exit_after_failure(error: BaseException) -> NoReturn:
    """Reports why this host failed, and ends the process without waiting long for the others.

    A normal exit would wait five minutes for them in `jax.distributed.shutdown`, and then abort.
    """
    import jax

    status = _FAILED
    with signals.ignored():
        try:
            known = _explain(error)
            if known is None:
                traceback.print_exception(error)
            else:
                status, message = known
                _report(status, message)
            sys.stderr.flush()
            sys.stdout.flush()
            # Hosts often fail together. If host 0 left at once, JAX would abort the others before
            # they had said why. The shutdown returns as soon as every host has asked for it.
            shutdown = threading.Thread(target=jax.distributed.shutdown, daemon=True)
            shutdown.start()
            shutdown.join(_SECONDS_TO_LEAVE)
        finally:
            os._exit(status)


def is_leader() -> bool:
    """Returns whether this process is host 0, the only host that prints and writes results."""
    import jax

    return jax.process_index() == 0


def _explain(error: BaseException) -> tuple[int, str] | None:
    """Returns the exit status and the message for an exception, or None if it points to a bug."""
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
    if isinstance(error, RuntimeError | ValueError) and _GLOO_FAILURE.search(str(error)):
        return _FAILED, f"lost contact with another host, whose own output may say why: {error}"
    platforms = os.getenv("JAX_PLATFORMS")
    if platforms and _jax_cannot_start(error):
        return _BAD_INPUT, (
            f"JAX_PLATFORMS is {platforms}, which JAX cannot start on this machine: "
            "unset it, set it to cpu, or install JAX for that platform"
        )
    return None


def _jax_cannot_start(error: BaseException) -> bool:
    """Returns whether `error` arose because JAX cannot start the platform that was asked for.

    The exception does not tell, since JAX raises a bare `AssertionError` for a missing GPU. So
    this tries to start the platform again.
    """
    if not isinstance(error, Exception):  # such as the `SystemExit` that follows --help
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

    Args:
        level: The lowest `logging` level that is shown. At INFO or below, a long silence on
            standard error is also broken by a line that says what the command is doing.
        first: What the command is said to be doing until the library names an activity.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    library = logging.getLogger("sentspace_jax")
    old_handlers = library.handlers
    old_propagate = library.propagate
    old_level = library.level
    library.handlers = [_NoticeHandler()]
    # absl, which orbax uses, gives the root logger a handler that would print each notice again.
    library.propagate = False
    library.setLevel(level)
    speaking = heartbeat(lambda: getattr(sys.stderr, "last_output", 0.0), first)
    try:
        with speaking if level <= logging.INFO else contextlib.nullcontext():
            yield
    finally:
        library.handlers = old_handlers
        library.propagate = old_propagate
        library.setLevel(old_level)


class _NoticeHandler(logging.Handler):
    """Writes the library's log messages to standard error, above any progress bar."""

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
    """Wraps standard error, so that a closed pipe or a full disk there does not stop the work.

    Attributes:
        last_output: The `time.monotonic()` of the latest write.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.last_output = 0.0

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
    """Points a broken stream at the null device, or Python's flush at exit would fail again."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
