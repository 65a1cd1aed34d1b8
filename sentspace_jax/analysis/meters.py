"""Meters for benchmarks: the time and memory that code takes, and the machine's arithmetic rate."""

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
    """The time and memory that a block of code took.

    Attributes:
        seconds: The wall-clock time.
        compile_seconds: The time in which JAX traced, compiled or loaded programs from its cache.
        device_seconds: The time in which at least one of the engine's programs was running.
        peak_bytes: The largest resident memory of the whole process on the host, sampled every 50
            ms.
    """

    seconds: float = 0.0
    compile_seconds: float = 0.0
    device_seconds: float = 0.0
    peak_bytes: int = 0


_Span = tuple[float, float]  # a start time and an end time

# The events so far of each `measure` block that is open.
_watching: list[list[tuple[str, _Span]]] = []


@functools.cache
def _listen() -> None:
    """Registers one listener for the whole process, as JAX 0.7 has no public way to remove one."""

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        now = time.perf_counter()
        for events in _watching:
            events.append((event, (now - duration_secs, now)))

    jax.monitoring.register_event_duration_secs_listener(on_event)


def covered(spans: Iterable[_Span]) -> float:
    """Returns the total time that the spans cover, counting overlaps once."""
    total = 0.0
    reached = -math.inf
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


@contextlib.contextmanager
def measure(*, children: bool = False) -> Iterator[Usage]:
    """Measures the time and memory that the `with` block takes.

    Args:
        children: Whether to measure the memory of the child processes instead of this process's.

    Yields:
        A `Usage`, which is complete once the block has ended.
    """
    usage = Usage()
    done = threading.Event()
    process = psutil.Process()

    def watch_memory() -> None:
        while True:
            watched = process.children(recursive=True) if children else [process]
            with contextlib.suppress(psutil.NoSuchProcess):
                resident = sum(member.memory_info().rss for member in watched)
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
    """Measures the floating-point operations per second of a large matrix product.

    A product of two [n, n] matrices takes 2 n^3 operations. It is timed on the first device. On
    accelerators the rate is multiplied by the number of devices, whereas CPU devices share cores.

    Args:
        precision: The name of the products' precision, as in a plan.
        devices: The devices to rate. By default they are all the local devices.
    """
    devices = devices or jax.local_devices()
    is_cpu = devices[0].platform == "cpu"
    size = 2048 if is_cpu else 8192
    chips = 1 if is_cpu else len(devices)
    product = jax.jit(lambda matrix: jnp.dot(matrix, matrix, precision=PRECISIONS[precision]))
    matrix = jax.device_put(jax.random.normal(jax.random.key(0), (size, size)), devices[0])
    seconds = timeit.repeat(lambda: product(matrix).block_until_ready(), repeat=6, number=1)
    return chips * 2 * size**3 / min(seconds[1:])  # the first call includes compilation
