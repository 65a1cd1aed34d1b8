"""Says what a command is doing, whenever the command has printed nothing for a while."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from sentspace_jax.process import activity, signals

PATIENCE = 2.0  # The seconds of silence after which a line is printed.
# In a log, a line is repeated once the silence has lasted this share of the whole run.
_REPEAT_SHARE = 0.1
_POLL_SECONDS = 0.1
# An interrupt can leave tqdm's lock held and the watching thread stuck, so its join times out.
_JOIN_SECONDS = 1.0


class Heartbeat:
    """Decides when to print a line about the current activity.

    Args:
        start: When the command began, in seconds.
        repeats: Whether to name a long activity again at growing intervals, as suits a log.
            Otherwise it is named once, as suits a terminal.
    """

    def __init__(self, start: float, repeats: bool) -> None:
        self._start = start
        self._repeats = repeats
        self._said: str | None = None

    def line(self, label: str, now: float, last_output: float) -> str | None:
        """Returns the line to print, or None if none is due.

        Args:
            label: The current activity, such as "compiling".
            now: The time, in seconds.
            last_output: When the command last wrote to standard error.
        """
        elapsed = now - self._start
        silence = now - max(self._start, last_output)
        due = label != self._said or (self._repeats and silence >= _REPEAT_SHARE * elapsed)
        if silence < PATIENCE or not due:
            return None
        self._said = label
        return f"{label} ({elapsed:.0f} s so far)"


@contextlib.contextmanager
def heartbeat(last_output: Callable[[], float], first: str) -> Iterator[None]:
    """Prints the lines of a `Heartbeat` on standard error while the block runs.

    A thread prints them, because the main thread may be busy in native code.

    Args:
        last_output: Returns the `time.monotonic` of the last write to standard error.
        first: The label for work that has no name. It becomes "working" once any activity other
            than downloading or compiling has been seen.
    """
    beat = Heartbeat(time.monotonic(), repeats=not sys.stderr.isatty())
    running = threading.Lock()

    def watch() -> None:
        unnamed = first
        while not running.acquire(timeout=_POLL_SECONDS):
            label = activity.current()
            if label not in (None, "downloading", "compiling"):
                unnamed = "working"
            line = beat.line(label or unnamed, time.monotonic(), last_output())
            if line:
                from tqdm import tqdm

                tqdm.write(line, file=sys.stderr)

    watcher = threading.Thread(target=watch, daemon=True)
    running.acquire()
    try:
        with signals.deferred(fatal_too=False):
            watcher.start()
        yield
    finally:
        running.release()
        if watcher.is_alive():
            watcher.join(_JOIN_SECONDS)
