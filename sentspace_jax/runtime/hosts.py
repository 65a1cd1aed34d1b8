"""Several processes working on one job, through `jax.distributed`."""

import itertools

import jax
import numpy as np

from sentspace_jax.errors import InputError, check_integer

_LONGEST_WAIT_MS = 20 * 24 * 3600 * 1000
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
_barriers = itertools.count()


def join(
    coordinator: str | None = None, count: int | None = None, index: int | None = None
) -> None:
    """Joins the other hosts. With no arguments, JAX finds them from Slurm or the TPU pod."""
    if coordinator is None and count is None and index is None:
        try:
            jax.distributed.initialize()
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
    jax.distributed.initialize(coordinator, count, index, coordinator_bind_address=bind)


def own_share() -> slice:
    """The rows of a job that fall to this host."""
    return slice(jax.process_index(), None, jax.process_count())


def wait_for_all() -> None:
    """Returns once every host has called it, however much later, where a collective times out."""
    if jax.process_count() > 1:
        from orbax.checkpoint import multihost

        key = f"sentspace-{next(_barriers)}"
        multihost.get_barrier_sync_fn()(key=key, timeout_ms=_LONGEST_WAIT_MS)


def exchange_shares(array: np.ndarray) -> None:
    """Fills in, in place, the rows of a 32-bit array that are other hosts' `own_share`."""
    count = jax.process_count()
    if count == 1:
        return
    from jax.experimental import multihost_utils

    # In blocks, so that a large job needs no second copy of its results.
    block_rows = count * max(1, (1 << 22) // max(1, array[:1].size))
    for start in range(0, len(array), block_rows):
        block = array[start : start + block_rows]
        share = np.zeros((-(-len(block) // count), *block.shape[1:]), block.dtype)
        own = block[own_share()]
        share[: len(own)] = own
        shares = multihost_utils.process_allgather(share)
        block[:] = np.swapaxes(shares, 0, 1).reshape(-1, *block.shape[1:])[: len(block)]


def check_same_on_all(name: str, digest: bytes) -> None:
    """Refuses a job for which the hosts were given different `name`."""
    if jax.process_count() > 1:
        from jax.experimental import multihost_utils

        wait_for_all()
        digests = multihost_utils.process_allgather(np.frombuffer(digest, np.uint8))
        if (digests != digests[0]).any():
            raise InputError(f"the hosts were given different {name}")
