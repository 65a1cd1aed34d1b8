"""Progress bars on standard error."""

import contextlib
import sys
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

from sentspace_jax.process.activity import activity


class _Bar(tqdm):
    """While it is open, its label is the activity."""

    def __init__(self, *arguments: Any, desc: str, **options: Any) -> None:
        self._open = contextlib.ExitStack()
        super().__init__(*arguments, desc=desc, **options)
        if not self.disable:
            self._open.enter_context(activity(desc))

    def close(self) -> None:
        self._open.close()
        super().close()

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # a signal came while it was being made
            self.close()

    def refresh(self, *arguments: Any, **options: Any) -> Any:
        # A notice redraws a bar before its delay is over, and closing must then end its line.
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
    """A bar over `items`, or one to update. In a log file it shows only long jobs, and rarely."""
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
