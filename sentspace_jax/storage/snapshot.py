"""The latest state of a shared fit, which has no finished rows to resume from until its end."""

import logging
import math
import time
from pathlib import Path

import jax
import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.storage.arrays import read_archive, write_archive
from sentspace_jax.storage.version import VERSION

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2.0
_Z_OF_0_1_0 = ".fit.z"


class Snapshot:
    """An archive of the best vector `z`, the `release` that wrote it, and the solver's state.

    Any release can go on from `z`. The arrays `state_0`, `state_1`, ... have a meaning only to the
    release that wrote them, which then goes on as if it had never stopped.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._saved = path, -math.inf

    def restore(self, fresh: PyTree) -> PyTree | None:
        """The saved state, in the structure of `fresh`, or None if this release saved none."""
        leaves, structure = jax.tree.flatten(fresh)
        wanted = _numbered(leaves)
        found = self._read(["release", *wanted])
        if str(found.get("release")) != VERSION:
            return None
        if any(name not in found or found[name].shape != wanted[name].shape for name in wanted):
            return None
        saved = [found[name].view(leaf.dtype) for name, leaf in wanted.items()]
        return jax.tree.unflatten(structure, saved)

    def best_vector(self, dim: int) -> np.ndarray | None:
        """The best z [dim] that the fit has reached under any release, or None."""
        found = self._read(["z", _Z_OF_0_1_0])
        z = found.get("z", found.get(_Z_OF_0_1_0))
        if z is None or z.shape != (dim,) or not np.isfinite(z).all():
            return None
        return z.astype(np.float32)

    def save(self, z: ArrayLike, state: PyTree, *, now: bool = False) -> None:
        """Writes the snapshot atomically: at once if `now`, and otherwise every few seconds."""
        if now or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            write_archive(self._path, z=z, release=VERSION, **_numbered(jax.tree.leaves(state)))
            self._saved = time.monotonic()

    def _read(self, names: list[str]) -> dict[str, np.ndarray]:
        if not self._path.stat().st_size:
            return {}
        try:
            return read_archive(self._path, names)
        except InputError as error:
            logger.warning(f"{error}; starting again")
            self._path.write_bytes(b"")
            return {}


def _numbered(leaves: list[PyTree]) -> dict[str, PyTree]:
    return {f"state_{number}": leaf for number, leaf in enumerate(leaves)}
