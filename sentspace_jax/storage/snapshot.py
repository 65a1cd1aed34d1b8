"""The latest state of a job that has no finished rows until its end, so that it can resume."""

import logging
import math
import time
from pathlib import Path

import jax

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.storage.arrays import read_archive, write_archive

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 2.0


class Snapshot:
    """A pytree of arrays in one file, each under its path."""

    def __init__(self, path: Path) -> None:
        self._path, self._saved = path, -math.inf

    def restore(self, fresh: PyTree) -> PyTree:
        """The saved state, or `fresh` if there is none that is whole."""
        if not self._path.stat().st_size:
            return fresh
        wanted = _by_path(fresh)
        try:
            found = read_archive(self._path, list(wanted))
            for name, leaf in wanted.items():
                if name not in found or found[name].shape != leaf.shape:
                    raise InputError(f"{self._path} is damaged: it has no usable {name}")
        except InputError as error:
            logger.warning(f"{error}; starting again")
            return fresh
        leaves = [found[name].view(leaf.dtype) for name, leaf in wanted.items()]
        return jax.tree.unflatten(jax.tree.structure(fresh), leaves)

    def save(self, state: PyTree, *, now: bool = False) -> None:
        """Atomically, and unless `now` only every few seconds."""
        if now or time.monotonic() - self._saved > _SECONDS_BETWEEN_SAVES:
            write_archive(self._path, **_by_path(state))
            self._saved = time.monotonic()


def _by_path(tree: PyTree) -> dict[str, PyTree]:
    return {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
