"""Lets several processes, called hosts, share one job through `jax.distributed`.

Every host runs the same program, and must call the functions here in the same order. A function
that exchanges data first waits for all hosts, with no time limit, so that a host may finish its
share of the work long before another. With a single host, nothing here waits or communicates.

A host that fails does not tell the others. It exits, and JAX ends the others when it misses that
host's heartbeat. Jobs save their work as they go, so running the same job again resumes it.
"""

import concurrent.futures
import contextlib
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.jobs.clusters import own_gpus
from sentspace_jax.process import signals

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
# The most bytes that a host sends at once, so that a large result needs no second copy in memory.
_BLOCK_BYTES = 1 << 22


def join(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> None:
    """Connects this process to the other hosts, unless it is connected already.

    With no arguments, JAX finds the hosts from Slurm, Open MPI or the TPU pod.

    Args:
        coordinator: The address of host 0, as "HOST:PORT".
        count: The number of hosts.
        index: This host's number, from 0 to `count - 1`.

    Raises:
        InputError: If only some of the arguments are given, if one of them is malformed, or if
            none is given and JAX finds no cluster.
    """
    if jax.distributed.is_initialized():
        return
    if coordinator is None and count is None and index is None:
        try:
            _initialize()
        except ValueError as error:
            raise InputError("found no Slurm job or TPU pod: name a coordinator") from error
        return
    if coordinator is None or count is None or index is None:
        raise InputError("a coordinator, a host count and a host index go together")
    host, _, port = coordinator.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"coordinator must be HOST:PORT, not {coordinator!r}")
    check_integer("host count", count, 1)
    check_integer("host index", index, 0, count - 1)
    # By default the coordinator listens on every interface, even for a job on one machine.
    bind = coordinator if host in _LOOPBACK else None
    _initialize(coordinator, count, index, coordinator_bind_address=bind)


def _initialize(*place: Any, **options: Any) -> None:
    options["local_device_ids"] = own_gpus()
    # JAX may wait here for minutes in native code, and it installs a handler that swallows SIGTERM.
    with signals.fatal():
        jax.distributed.initialize(*place, **options)


def own_share() -> slice:
    """Returns the rows of a job that this host computes: rows i, i + n, ... for host i of n."""
    return slice(jax.process_index(), None, jax.process_count())


def wait_for_all(point: str = "the program's own barrier") -> None:
    """Returns once every host has called this function, however much later the last one does.

    Args:
        point: The name of this point in the program. Each barrier in the library has its own
            name, so that a host that failed, and now waits elsewhere, cannot release it.

    Raises:
        RuntimeError: On every host, if they are waiting at different points.
    """
    _meet(point)


def check_same_on_all(name: str, content: object) -> None:
    """Waits for all hosts, and checks that they were given the same thing.

    Args:
        name: What `content` is, as a plural noun for the error message, such as "tokenizers".
        content: A value that is compared by its `repr`.

    Raises:
        InputError: On every host, if any two hosts differ.
    """
    if not _meet(f"a check of {name}", content):
        raise InputError(f"the hosts were given different {name}")


def exchange_shares(array: np.ndarray) -> None:
    """Waits for all hosts, and then fills in the rows that the other hosts computed.

    Args:
        array: An array [N, ...] with the same shape on every host, whose item size is a multiple
            of 4 bytes. The rows in this host's `own_share` must be filled in. The others are
            overwritten in place.
    """
    count = jax.process_count()
    if count == 1:
        return
    _meet("an exchange of results")
    words = (array if array.ndim > 1 else array[:, None]).view(np.uint32)
    rows_per_host = max(1, _BLOCK_BYTES // max(1, words[:1].nbytes))
    for start in range(0, len(words), count * rows_per_host):
        block = words[start : start + count * rows_per_host]
        own = block[own_share()]
        # Every host must send the same shape, so a host with one row fewer adds a row of zeros.
        padded = np.zeros_like(block[::count])
        padded[: len(own)] = own
        for host, share in enumerate(np.asarray(_gather(padded))):
            rows = block[host::count]
            rows[:] = share[: len(rows)]


def from_first_host(content: bytes) -> bytes:
    """Waits for all hosts, and then returns, on every host, the `content` that host 0 passed."""
    if jax.process_count() == 1:
        return content
    _meet("a broadcast")
    size = int.from_bytes(_gather_bytes(len(content).to_bytes(8))[0])
    own = content[:size].ljust(size, b"\0")
    starts = range(0, size, _BLOCK_BYTES)
    return b"".join(_gather_bytes(own[start : start + _BLOCK_BYTES])[0] for start in starts)


def agreeing() -> Callable[[int], int]:
    """Makes a function by which the hosts agree on a number at each step of a loop.

    Returns:
        A function that every host calls once a step with a number that is not negative, and that
        returns the largest of the hosts' numbers. With several hosts it returns the largest of
        the previous step, or 0 at the first step, so that the devices never wait for the answer.
    """
    if jax.process_count() == 1:
        return lambda value: value
    pending: Any = 0

    def largest(value: int) -> int:
        nonlocal pending
        previous = pending
        pending = _gather(np.array(value, np.int32))
        return int(np.asarray(previous).max())

    return largest


def _meet(purpose: str, content: object = None) -> bool:
    """Waits for all hosts, and returns whether they all passed the same `content`.

    Raises:
        RuntimeError: If another host came for a different `purpose`. That happens when a program
            catches an exception on one host and goes on to other work.
    """
    if jax.process_count() == 1:
        return True
    if not jax.distributed.is_initialized():
        raise InputError("several hosts need --distributed, or jax.distributed.initialize()")
    _call_interruptibly(_wait_at_coordinator)
    if len(set(_gather_bytes(_digest(purpose)))) > 1:
        raise RuntimeError(f"the hosts are out of step: only some of them reached {purpose}")
    return len(set(_gather_bytes(_digest(content)))) == 1


def _wait_at_coordinator() -> None:
    """Blocks until every host has called this function.

    `sync_global_devices` would not do, because it is a collective operation. On CPUs the first
    collective fails if the hosts reach it 30 seconds apart, and later ones at 30 minutes.
    `live_devices` waits for as long as the missing hosts' heartbeats continue.
    """
    live: Any = multihost_utils.live_devices(jax.devices())
    # It returns a list in JAX 0.7.2, and a context manager in later versions.
    with contextlib.nullcontext(live) if isinstance(live, list) else live as devices:
        if len(devices) < jax.device_count():
            raise RuntimeError("another host has failed")


def _call_interruptibly(function: Callable[[], None]) -> None:
    """Calls a function in another thread, since Python handles no signal during native code."""
    outcome: concurrent.futures.Future[None] = concurrent.futures.Future()

    def call() -> None:
        try:
            function()
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    # An executor would not do: Python waits for an executor's threads before it exits.
    threading.Thread(target=call, daemon=True).start()
    outcome.result()


def _digest(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()


def _gather_bytes(content: bytes) -> list[bytes]:
    """Returns every host's `content`. All hosts must pass the same number of bytes."""
    return [row.tobytes() for row in np.asarray(_gather(np.frombuffer(content, np.uint8)))]


def _gather(array: np.ndarray) -> jax.Array:
    """Stacks every host's array [...] into one array [hosts, ...].

    Unlike `multihost_utils.process_allgather`, this does not wait for the result, and it allows
    the hosts to have different numbers of devices.
    """
    by_host, replicate = _gathering_program()
    shape = jax.process_count(), *array.shape
    return replicate(jax.make_array_from_callback(shape, by_host, lambda _: array[None]))


@functools.cache
def _gathering_program() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    """Returns a sharding that gives each host a row, and a program that copies the rows to all."""
    devices = [jax.local_devices(host) for host in range(jax.process_count())]
    fewest = min(map(len, devices))
    mesh = Mesh(np.array([own[:fewest] for own in devices]), ("hosts", "devices"))
    replicate = jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("hosts")), replicate
