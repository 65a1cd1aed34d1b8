"""Progress bars on standard error."""

import contextlib
import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from sentspace_jax.process.activity import activity


class _Bar(tqdm):
    """A tqdm bar whose label is recorded as the process's activity while the bar is open."""

    def __init__(self, *arguments: Any, desc: str, **options: Any) -> None:
        self._open = contextlib.ExitStack()
        super().__init__(*arguments, desc=desc, **options)
        if not self.disable:
            self._open.enter_context(activity(desc))

    def close(self) -> None:
        self._open.close()
        super().close()

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # if a signal interrupted `__init__`
            self.close()

    def refresh(self, *arguments: Any, **options: Any) -> Any:
        # A log message can redraw the bar before its delay is over. Without a delay, tqdm knows
        # that the bar was drawn, and ends its line on closing.
        if hasattr(self, "start_t"):
            self.delay = 0
        return super().refresh(*arguments, **options)


def progress_bar(
    label: str,
    items: Iterable[Any] | None = None,
    *,
    unit: str,
    shown: bool,
    total: int | None = None,
    done: int = 0,
) -> tqdm:
    """Makes a progress bar on standard error.

    In a terminal or a notebook the bar is redrawn five times a second, and erased at the end. In a
    log file it appears only after 15 seconds, and is written at most that often.

    Args:
        label: What is being done, such as "training".
        items: If given, iterating over the bar yields these items and advances the bar. Otherwise
            the caller advances it with `update`.
        unit: What is counted, as a plural noun.
        shown: Whether to draw the bar at all.
        total: The count at which the work is complete, if it is known.
        done: The count to start from, for a job that resumes.
    """
    interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    interval = 0.2 if interactive else 15.0
    return _Bar(
        items,
        desc=label,
        unit=f" {unit}",
        total=total,
        initial=done,
        disable=not shown,
        mininterval=interval,
        maxinterval=4 * interval,
        delay=interval,
        miniters=0,
        smoothing=0.0,
        leave=not interactive,
    )
