"""Context managers that decide what Ctrl-C (SIGINT) and SIGTERM do within a block.

Each one restores the previous handlers when its block ends. Python sets signal handlers only on
the main thread, so on any other thread the handlers are left alone.
"""

import _thread
import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_BOTH = signal.SIGINT, signal.SIGTERM


class Terminated(KeyboardInterrupt):
    """Raised for SIGTERM. It is a `KeyboardInterrupt`, so code that handles Ctrl-C handles it."""


def number_of(interrupt: KeyboardInterrupt) -> int:
    """Returns the number of the signal that raised `interrupt`."""
    return signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT


@contextlib.contextmanager
def terminating_like_ctrl_c() -> Iterator[None]:
    """Makes SIGTERM raise `Terminated`, unless the program already handles or ignores it."""
    report = sys.unraisablehook

    def repeat_if_lost(lost: Any) -> None:
        # Python drops an exception that is raised in a finalizer, or in JAX's hook on garbage
        # collection. If that exception was an interrupt, the signal is sent again.
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.05, _thread.interrupt_main, [number_of(lost.exc_value)]).start()
        else:
            report(lost)

    def is_unhandled_sigterm(number: int, handler: Any) -> bool:
        return number == signal.SIGTERM and handler == signal.SIG_DFL

    sys.unraisablehook = repeat_if_lost
    try:
        with _replacing(_terminate, is_unhandled_sigterm):
            yield
    finally:
        if sys.unraisablehook is repeat_if_lost:
            sys.unraisablehook = report


@contextlib.contextmanager
def deferred(*, fatal_too: bool) -> Iterator[list[int]]:
    """Holds back Ctrl-C and SIGTERM during the block, and acts on the first of them afterwards.

    A second Ctrl-C interrupts the block at once. A signal for which the program has a handler of
    its own is not held back.

    Args:
        fatal_too: Whether to also hold back a signal that has no handler, and so would end the
            process at once. That signal then ends the process after the block.

    Yields:
        The numbers of the signals received so far. The block can watch this list in order to stop
        early, and can add a number in order to act as if that signal had come.
    """
    caught: list[int] = []
    replaceable: list[Any] = [signal.default_int_handler, _terminate]
    if fatal_too:
        replaceable.append(signal.SIG_DFL)

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(number)

    with _replacing(note, lambda _, old: old in replaceable):
        yield caught
    if caught:
        if fatal_too and signal.getsignal(caught[0]) is signal.SIG_DFL:
            signal.raise_signal(caught[0])
        raise Terminated if caught[0] == signal.SIGTERM else KeyboardInterrupt


def fatal() -> contextlib.AbstractContextManager[None]:
    """Makes both signals end the process at once, even while it runs native code.

    Any handler that the native code installs is removed when the block ends.
    """
    return _replacing(signal.SIG_DFL, lambda *_: True)


def ignored() -> contextlib.AbstractContextManager[None]:
    """Ignores both signals, for a process that is already on its way out."""
    return _replacing(lambda *_: None, lambda *_: True)


def _terminate(*_: object) -> None:
    # `timeout` and job schedulers often send SIGTERM twice. The second must not stop the clean-up.
    if not isinstance(sys.exception(), KeyboardInterrupt):
        raise Terminated


@contextlib.contextmanager
def _replacing(handler: Any, chosen: Callable[[int, Any], bool]) -> Iterator[None]:
    """Installs `handler` during the block, for each signal where `chosen(number, old_handler)`."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as stack:
        for number in _BOTH if on_main_thread else ():
            old = signal.getsignal(number)
            if old is not None and chosen(number, old):
                stack.callback(signal.signal, number, old)
                if old is not signal.SIG_IGN:
                    signal.signal(number, handler)
        yield
