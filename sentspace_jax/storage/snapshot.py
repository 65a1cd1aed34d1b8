"""Saves the latest state of a shared fit, so that the fit can resume after being killed.

A shared fit searches for one vector for all its texts, so it has no finished rows for a journal.
"""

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
_Z_OF_0_1_0 = ".fit.z"  # the name under which release 0.1.0 stored the vector


class Snapshot:
    """An archive of the best vector `z`, the `release` that wrote it, and the solver's state.

    Any release can continue from `z`. The state's arrays are named by their fields, as in
    `state.fit.phase`. They have a meaning only to the release that wrote them, which continues from
    them as if it had never stopped.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = -math.inf  # the time of the last save

    def restore(self, fresh: PyTree) -> PyTree | None:
        """Returns the saved state in the structure of `fresh`, or None if no such state was saved.

        A state that another release saved, or that has other fields or shapes, is not used.
        """
        wanted = _arrays_by_field(fresh)
        found = self._read(["release", *wanted])
        if str(found.get("release")) != VERSION:
            return None
        if any(name not in found or found[name].shape != wanted[name].shape for name in wanted):
            return None
        saved = [found[name].view(leaf.dtype) for name, leaf in wanted.items()]
        return jax.tree.unflatten(jax.tree.structure(fresh), saved)

    def best_vector(self, dim: int) -> np.ndarray | None:
        """Returns the best z [dim] that the fit has reached under any release, or else None."""
        found = self._read(["z", _Z_OF_0_1_0])
        z = found.get("z", found.get(_Z_OF_0_1_0))
        if z is None or z.shape != (dim,) or not np.isfinite(z).all():
            return None
        return z.astype(np.float32)

    @property
    def is_due(self) -> bool:
        """Whether nothing has been saved yet, or the last snapshot is a few seconds old."""
        return time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES

    def save(self, z: ArrayLike, state: PyTree) -> None:
        """Writes the snapshot atomically."""
        write_archive(self._path, z=z, release=VERSION, **_arrays_by_field(state))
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


def _arrays_by_field(state: PyTree) -> dict[str, PyTree]:
    leaves = jax.tree.leaves_with_path(state)
    return {f"state{jax.tree_util.keystr(path)}": leaf for path, leaf in leaves}
