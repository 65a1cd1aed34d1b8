"""What the process is busy with, for a command to tell its user. It imports no JAX."""

import contextlib
import functools
from collections.abc import Iterator

_under_way: list[str] = []


@contextlib.contextmanager
def activity(label: str) -> Iterator[None]:
    """Names the work of a block, on any thread."""
    _under_way.append(label)
    try:
        yield
    finally:
        _end(label)


def current() -> str | None:
    """The one that began last, of those under way."""
    return next(iter(_under_way[-1:]), None)


@functools.cache
def watch_compiling() -> None:
    """Makes an activity of every compilation."""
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
