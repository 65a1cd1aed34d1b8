"""Several processes working on one job, through `jax.distributed`."""

import _thread
import contextlib
import functools
import hashlib
import itertools
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jax._src import distributed  # the coordinator's key-value store has no public name
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.jobs.clusters import own_gpus
from sentspace_jax.process import signals

_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_POLL_SECONDS = 0.2
_SECONDS_TO_UNWIND = 2
_SECONDS_TO_LEAVE = 10
_BLOCK_BYTES = 1 << 22

_state: Any = distributed.global_state


class HostError(RuntimeError):
    """Another host failed, or was interrupted."""


class Failure(NamedTuple):
    """Why a job ended early."""

    host: int
    status: int
    message: str


class _Job:
    """What the hosts tell each other through the coordinator, under keys that no other job has."""

    _numbers = itertools.count()

    def __init__(self) -> None:
        self._key = f"sentspace/{next(self._numbers)}"
        self.barriers = itertools.count()

    def post(self, topic: str, value: object = None) -> None:
        _state.client.key_value_set(f"{self._key}/{topic}/{_state.process_id}", json.dumps(value))

    def read(self, topic: str) -> list[Any]:
        found = _state.client.key_value_dir_get(f"{self._key}/{topic}")
        return [json.loads(value) for _, value in sorted(found)]

    def all_posted(self, topic: str) -> bool:
        return len(self.read(topic)) == _state.num_processes

    def failure(self) -> Failure | None:
        return next((Failure(*found) for found in self.read("failed")), None)

    def fail(self, status: int, message: str) -> Failure:
        """Tells the others, unless one failed before: then that is the cause, and is returned."""
        if earlier := self.failure():
            return earlier
        failure = Failure(_state.process_id, status, message)
        self.post("failed", failure)
        return failure


_jobs = [_Job()]  # the first serves outside any `together`


def join(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> None:
    """Joins the other hosts. With no arguments, JAX finds them from Slurm or the TPU pod."""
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
    # It may wait for minutes, and it installs a handler that swallows SIGTERM.
    with signals.fatal():
        jax.distributed.initialize(*place, **options)


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Around, or decorating, work that every host does. If one raises, the others do too.

    They raise `HostError` at their next `check_others` or `wait_for_all`, or at the block's end.
    Only the outermost block counts, and the hosts may go on to another after a failure.
    """
    if _state.num_processes == 1 or len(_jobs) > 1:
        yield
        return
    _jobs.append(job := _Job())
    try:
        yield
        wait_for_all()
    except BaseException as error:
        job.fail(1, f"{type(error).__name__}: {error}".removesuffix(": "))
        raise
    finally:
        _jobs.pop()


@contextlib.contextmanager
def exiting_together(
    explain: Callable[[BaseException], tuple[int, str]], report: Callable[[Failure, bool], None]
) -> Iterator[None]:
    """`together` for a whole command: a failure on one host ends every process, whatever it does.

    Args:
      explain: gives an error's exit status and message.
      report: shows the failure, and is told whether it is this host's own.
    """
    if _state.num_processes == 1:
        yield
        return
    _jobs.append(job := _Job())
    over, leaving = threading.Event(), threading.Lock()

    def leave(failure: Failure) -> NoReturn:
        try:
            leaving.acquire()
            report(failure, failure.host == _state.process_id)
            job.post("left")
            if _state.process_id == 0:  # JAX aborts, noisily, any host that outlives this one
                deadline = time.monotonic() + _SECONDS_TO_LEAVE
                while not job.all_posted("left") and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
                time.sleep(_POLL_SECONDS)
        finally:
            os._exit(failure.status)  # JAX's own shutdown would wait for unfinished collectives

    def watch() -> None:
        while not over.wait(_POLL_SECONDS):
            if (failure := job.failure()) and not over.is_set():
                _thread.interrupt_main(signal.SIGTERM)
                time.sleep(_SECONDS_TO_UNWIND)  # which a thread in a collective never does
                leave(failure)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
        wait_for_all()
    except BaseException as error:
        with signals.ignored():
            over.set()
            leave(job.failure() or job.fail(*explain(error)))
    over.set()
    watcher.join()
    _jobs.pop()


def check_others() -> None:
    """Raises `HostError` if another host has failed. Long work calls it now and then."""
    if _state.num_processes > 1 and (failure := _jobs[-1].failure()):
        raise HostError(f"host {failure.host}: {failure.message}")


def own_share() -> slice:
    """The rows of a job that fall to this host."""
    return slice(jax.process_index(), None, jax.process_count())


def wait_for_all() -> None:
    """Returns once every host has called it, however much later, where a collective times out."""
    if _state.num_processes == 1:
        if jax.process_count() > 1:
            raise InputError("several hosts need --distributed, or jax.distributed.initialize()")
        return
    # JAX's own barrier would notice neither a signal nor a host that has failed.
    job, pause = _jobs[-1], 0.001
    job.post(topic := f"barrier-{next(job.barriers)}")
    while not job.all_posted(topic):
        check_others()
        time.sleep(pause := min(1.5 * pause, _POLL_SECONDS))


def agreeing() -> Callable[[int], int]:
    """A function that every host calls once a step, and that gives all the largest of their values.

    With several hosts the answer comes one call late, so that the devices never wait for it.
    """
    if jax.process_count() == 1:
        return lambda value: value
    before: Any = 0

    def largest(value: int) -> int:
        nonlocal before
        answer, before = before, _gather(np.array(value, np.int32))
        return int(np.asarray(answer).max())

    return largest


def _gather(array: np.ndarray) -> jax.Array:
    """Every host's array, stacked. Unlike `process_allgather`, it does not wait for the result."""
    sharding, program = _gathering()
    shape = jax.process_count(), *array.shape
    return program(jax.make_array_from_callback(shape, sharding, lambda _: array[None]))


@functools.cache
def _gathering() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    each = [jax.local_devices(host) for host in range(jax.process_count())]
    # Hosts may differ in their number of devices.
    mesh = Mesh(np.array(list(zip(*each, strict=False))).T, ("hosts", "devices"))
    program = jax.jit(lambda shares: shares, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("hosts")), program


def exchange_shares(array: np.ndarray) -> None:
    """Fills in, in place, the rows that are other hosts' `own_share`. Items are 32-bit words."""
    if (count := jax.process_count()) == 1:
        return
    array = (array if array.ndim > 1 else array[:, None]).view(np.uint32)
    # In blocks, so that a large job needs no second copy of its results.
    block_rows = count * max(1, (1 << 22) // max(1, array[:1].size))
    for start in range(0, len(array), block_rows):
        block = array[start : start + block_rows]
        share = np.zeros((-(-len(block) // count), *block.shape[1:]), block.dtype)
        own = block[own_share()]
        share[: len(own)] = own
        shares = np.asarray(_gather(share))
        block[:] = np.swapaxes(shares, 0, 1).reshape(-1, *block.shape[1:])[: len(block)]


def from_first_host(content: bytes) -> bytes:
    """The `content` that the first host gave, on every host."""
    wait_for_all()
    sizes = np.asarray(_gather(np.frombuffer(len(content).to_bytes(8, "little"), np.uint8)))
    size = int.from_bytes(sizes[0].tobytes(), "little")
    own = np.frombuffer(content[:size].ljust(size, b"\0"), np.uint8)
    # In blocks, because each host receives the blocks of all.
    blocks = (own[start : start + _BLOCK_BYTES] for start in range(0, size, _BLOCK_BYTES))
    return b"".join(np.asarray(_gather(block))[0].tobytes() for block in blocks)


def check_same_on_all(name: str, content: object) -> None:
    """Refuses a job for which the hosts were given different `name`, by the content's repr."""
    if jax.process_count() > 1:
        wait_for_all()
        digest = hashlib.sha256(repr(content).encode()).digest()
        digests = np.asarray(_gather(np.frombuffer(digest, np.uint8)))
        if (digests != digests[0]).any():
            raise InputError(f"the hosts were given different {name}")
