"""Measuring time, compilation, memory and the machine's arithmetic rate."""

import contextlib
import dataclasses
import functools
import math
import threading
import time
import timeit
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import psutil

from sentspace_jax.engine.handle import DEVICE_CALL
from sentspace_jax.jax_utils.precision import PRECISIONS

_SAMPLE_SECONDS = 0.05


@dataclasses.dataclass
class Usage:
    """What a block of code took."""

    seconds: float = 0.0
    compile_seconds: float = 0.0  # in which JAX traced, compiled or loaded from its cache
    device_seconds: float = 0.0  # in which a program of the engine was under way
    peak_bytes: int = 0  # of the whole process, on the host


_Span = tuple[float, float]  # from, to

_watching: list[list[tuple[str, _Span]]] = []


@functools.cache
def _listen() -> None:
    """One listener serves the whole process, as JAX 0.7 has no public way to remove one."""

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        now = time.perf_counter()
        for events in _watching:
            events.append((event, (now - duration_secs, now)))

    jax.monitoring.register_event_duration_secs_listener(on_event)


def covered(spans: Iterable[_Span]) -> float:
    """The length of their union."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


@contextlib.contextmanager
def measure(*, children: bool = False) -> Iterator[Usage]:
    """Fills the `Usage` as the block ends. With `children`, the memory is theirs."""
    usage, done, process = Usage(), threading.Event(), psutil.Process()

    def watch_memory() -> None:
        while True:
            watched = process.children(recursive=True) if children else [process]
            with contextlib.suppress(psutil.NoSuchProcess):
                resident = sum(one.memory_info().rss for one in watched)
                usage.peak_bytes = max(usage.peak_bytes, resident)
            if done.wait(_SAMPLE_SECONDS):
                return

    watcher = threading.Thread(target=watch_memory, daemon=True)
    watcher.start()
    _listen()
    events: list[tuple[str, _Span]] = []
    _watching.append(events)
    start = time.perf_counter()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - start
        _watching.pop()
        usage.compile_seconds = covered(span for name, span in events if "/compile/" in name)
        usage.device_seconds = covered(span for name, span in events if name == DEVICE_CALL)
        done.set()
        watcher.join()


def matrix_product_rate(precision: str = "highest", devices: Sequence[Any] = ()) -> float:
    """2 n^3 / seconds for a product of two [n, n] matrices, on all or these local devices."""
    devices = devices or jax.local_devices()
    size, chips = (2048, 1) if devices[0].platform == "cpu" else (8192, len(devices))
    product = jax.jit(lambda matrix: jnp.dot(matrix, matrix, precision=PRECISIONS[precision]))
    matrix = jax.device_put(jax.random.normal(jax.random.key(0), (size, size)), devices[0])
    seconds = timeit.repeat(lambda: product(matrix).block_until_ready(), repeat=6, number=1)
    return chips * 2 * size**3 / min(seconds[1:])  # the first compiles
