"""Breaking a command's silence with what it is doing."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from sentspace_jax.process import activity, signals

PATIENCE = 2.0  # seconds
# In a log, a line is repeated once the silence has lasted this share of the whole run.
_REPEAT_SHARE = 0.1
_POLL = 0.1
# An interrupt can leave tqdm's lock held, and the watcher waiting for it.
_LAST_WORDS = 1.0


class Heartbeat:
    """Decides when to speak. A terminal shows a long activity once, and a log again and again."""

    def __init__(self, start: float, repeats: bool) -> None:
        self._start, self._repeats = start, repeats
        self._said: str | None = None

    def line(self, label: str, now: float, last_output: float) -> str | None:
        """What to say `now`, if anything."""
        elapsed, silence = now - self._start, now - max(self._start, last_output)
        due = label != self._said or (self._repeats and silence >= _REPEAT_SHARE * elapsed)
        if silence < PATIENCE or not due:
            return None
        self._said = label
        return f"{label} ({elapsed:.0f} s so far)"


@contextlib.contextmanager
def heartbeat(last_output: Callable[[], float], first: str) -> Iterator[None]:
    """Speaks on standard error, from a thread, since the main one may be in native code.

    Work that has no name is called `first`, until the model is loaded or a bar is shown.
    """
    beat, running = Heartbeat(time.monotonic(), not sys.stderr.isatty()), threading.Lock()

    def watch() -> None:
        unnamed = first
        while not running.acquire(timeout=_POLL):
            label = activity.current()
            unnamed = unnamed if label in (None, "downloading", "compiling") else "working"
            if line := beat.line(label or unnamed, time.monotonic(), last_output()):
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
            watcher.join(_LAST_WORDS)
