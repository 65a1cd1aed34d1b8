"""Measuring time, compilation, memory and the machine's arithmetic rate."""

import contextlib
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import psutil

_SAMPLE_SECONDS = 0.05


@dataclasses.dataclass
class Usage:
    """What a block of code took."""

    seconds: float = 0.0
    compile_seconds: float = 0.0  # summed over threads; loading from the cache counts
    peak_bytes: int = 0  # of the whole process, on the host


@functools.cache
def _compilations() -> list[float]:
    """The seconds of each step of compiling since the first call. The list keeps growing.

    One listener serves the whole process, as JAX 0.7 has no public way to remove one.
    """
    durations = []

    def on_event(event: str, duration_secs: float, **_: str | int) -> None:
        if event.endswith(("backend_compile_duration", "jaxpr_to_mlir_module_duration")):
            durations.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(on_event)
    return durations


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
    earlier = len(_compilations())
    start = time.perf_counter()
    try:
        yield usage
    finally:
        usage.seconds = time.perf_counter() - start
        usage.compile_seconds = math.fsum(_compilations()[earlier:])
        done.set()
        watcher.join()


def matrix_product_rate() -> float:
    """Operations a second in a large float32 product: the best of five, on all local devices."""
    size = 2048 if jax.default_backend() == "cpu" else 8192
    product = jax.jit(lambda matrix: jnp.dot(matrix, matrix, precision="highest"))
    matrix = jax.random.normal(jax.random.key(0), (size, size))
    timings = []
    for _ in range(6):
        start = time.perf_counter()
        product(matrix).block_until_ready()
        timings.append(time.perf_counter() - start)
    chips = 1 if jax.default_backend() == "cpu" else jax.local_device_count()
    return chips * 2 * size**3 / min(timings[1:])
