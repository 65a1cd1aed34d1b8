"""Training state on disk. orbax's `CheckpointManager` would nest it, unlike format version 1."""

import contextlib
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError

logger = logging.getLogger(__name__)

_KEPT = 2
_LEFT = "Event loop is closed"


class Checkpoints:
    """A folder with one checkpoint for each saved step, of which the newest two are kept.

    States are stored as host arrays, so they restore on any number and kind of devices.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def steps(self) -> list[int]:
        """Newest first. orbax names a checkpoint by its step only once it is whole."""
        paths = self._folder.glob("*")
        return sorted((int(path.name) for path in paths if path.name.isdecimal()), reverse=True)

    def save(self, step: int, state: PyTree) -> None:
        """Returns once the checkpoint is on disk; only then are older ones removed."""
        self._folder.mkdir(exist_ok=True)
        # Anything unfinished, or at or past this step, is what `restore` passed over.
        later = [self._folder / str(other) for other in self.steps() if other >= step]
        for path in [*later, *self._folder.glob("*.orbax-checkpoint-tmp*")]:
            shutil.rmtree(path, ignore_errors=True)
        try:
            with _without_echoes():
                _checkpointer().save(self._folder / str(step), _named_leaves(state))
        except (OSError, ValueError) as error:
            code = re.search(r"os_error_code='(\d+)'|OS error (\d+)", str(error))
            cause = os.strerror(int(code[1] or code[2])) if code else str(error)[:200]
            raise OSError(f"cannot save step {step} in {self._folder}: {cause}") from error
        for old in self.steps()[_KEPT:]:
            shutil.rmtree(self._folder / str(old))

    def restore(self, like: PyTree) -> tuple[int, PyTree]:
        """The newest whole checkpoint and its step, or (0, `like`) if none was ever saved."""
        expected, steps = _named_leaves(like), self.steps()
        for step in steps:
            try:
                found = _checkpointer().restore(self._folder / str(step))
                leaves = [np.reshape(found[name], leaf.shape) for name, leaf in expected.items()]
            except Exception as error:  # orbax and tensorstore raise many types for one cause
                logger.warning(f"passing over damaged checkpoint {step} ({type(error).__name__})")
            else:
                return step, jax.tree.unflatten(jax.tree.structure(like), leaves)
        if steps:
            raise InputError(f"every checkpoint in {self._folder} is damaged; use another output")
        return 0, like


@contextlib.contextmanager
def _without_echoes() -> Iterator[None]:
    """Keeps a failed save to its one exception."""
    log, report = logging.getLogger("absl"), sys.unraisablehook
    was_disabled, log.disabled = log.disabled, True
    # Each write still under way complains that orbax has left, so after a failure this stays.
    sys.unraisablehook = lambda one: None if str(one.exc_value) == _LEFT else report(one)
    try:
        yield
    finally:
        log.disabled = was_disabled
    sys.unraisablehook = report


def _named_leaves(state: PyTree) -> dict[str, np.ndarray]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="-"): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(state)
    }


def _checkpointer() -> ocp.Checkpointer:
    # Every host holds the whole state, so each reads and writes without waiting for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
