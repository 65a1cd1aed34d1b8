"""Ctrl-C and SIGTERM. Handlers are in place only inside these blocks, and on the main thread."""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_BOTH = signal.SIGINT, signal.SIGTERM


class Terminated(KeyboardInterrupt):
    """SIGTERM, which everything that is ready for Ctrl-C then takes in the same way."""


def number_of(interrupt: KeyboardInterrupt) -> int:
    """The signal behind it."""
    return signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT


@contextlib.contextmanager
def terminating_like_ctrl_c() -> Iterator[None]:
    """Makes SIGTERM raise `Terminated`, unless the caller handles or ignores it."""
    report = sys.unraisablehook

    def repeat_if_lost(lost: Any) -> None:
        # Python drops what is raised in a finalizer, or in JAX's hook on garbage collection.
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.05, _thread.interrupt_main, [number_of(lost.exc_value)]).start()
        else:
            report(lost)

    sys.unraisablehook = repeat_if_lost
    try:
        with _replacing(_terminate, lambda *now: now == (signal.SIGTERM, signal.SIG_DFL)):
            yield
    finally:
        if sys.unraisablehook is repeat_if_lost:
            sys.unraisablehook = report


@contextlib.contextmanager
def deferred(*, fatal_too: bool) -> Iterator[list[int]]:
    """Collects signals, and acts on the first after the block. A second Ctrl-C does not wait.

    With `fatal_too`, so also a signal that would end the process at once.
    """
    caught: list[int] = []
    known = [signal.default_int_handler, _terminate, *([signal.SIG_DFL] if fatal_too else [])]

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)

    with _replacing(note, lambda _, old: old in known):
        yield caught
    if caught:
        if fatal_too and signal.getsignal(caught[0]) is signal.SIG_DFL:
            signal.raise_signal(caught[0])
        raise Terminated if caught[0] == signal.SIGTERM else KeyboardInterrupt


def fatal() -> contextlib.AbstractContextManager[None]:
    """Lets signals end the process during native code, and undoes any handler that it installs."""
    return _replacing(signal.SIG_DFL, lambda *_: True)


def ignored() -> contextlib.AbstractContextManager[None]:
    """For a process that is ending already."""
    return _replacing(lambda *_: None, lambda *_: True)


def _terminate(*_: object) -> None:
    # `timeout` and job schedulers often send it twice, and cleaning up should go on.
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise Terminated


@contextlib.contextmanager
def _replacing(handler: Any, chosen: Callable[[int, Any], bool]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for number in _BOTH if threading.current_thread() is threading.main_thread() else ():
            old = signal.getsignal(number)
            if old is not None and chosen(number, old):
                stack.callback(signal.signal, number, old)
                if old is not signal.SIG_IGN:
                    signal.signal(number, handler)
        yield
