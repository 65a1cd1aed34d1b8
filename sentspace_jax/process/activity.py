"""Records what the process is busy with, so that a silent command can tell its user.

An activity is a label such as "compiling". Importing this module does not import JAX.
"""

import contextlib
import functools
from collections.abc import Iterator

_under_way: list[str] = []


@contextlib.contextmanager
def activity(label: str) -> Iterator[None]:
    """Records `label` as an activity while the block runs. Any thread may use it."""
    _under_way.append(label)
    try:
        yield
    finally:
        _end(label)


def current() -> str | None:
    """Returns the most recently begun activity that is still under way, or None."""
    latest = _under_way[-1:]  # a copy, since another thread may empty the list at any moment
    return latest[0] if latest else None


@functools.cache
def watch_compiling() -> None:
    """Records the activity "compiling" whenever JAX compiles. Later calls do nothing."""
    import jax

    def begin(event: str, *_: object, **__: object) -> None:
        if event.startswith("/jax/core/compile/"):
            _under_way.append("compiling")

    def end(event: str, *_: object, **__: object) -> None:
        if event.startswith("/jax/core/compile/"):
            _end("compiling")

    jax.monitoring.register_scalar_listener(begin)
    jax.monitoring.register_event_duration_secs_listener(end)


def _end(label: str) -> None:
    with contextlib.suppress(ValueError):  # a compilation that began before it was watched
        _under_way.remove(label)
