"""Checkpoints of a training run: orbax folders, each with a checksum of what it holds.

orbax's `CheckpointManager` is not used, since it would nest the state in one more folder than
stored runs have.
"""

import contextlib
import hashlib
import logging
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from sentspace_jax.base import PyTree

logger = logging.getLogger(__name__)

_KEPT = 2
_CHECKSUM = "checksum"  # the name of one more array, beside those of the state
_COMMIT_FILE = "commit_success.txt"
_LOOP_CLOSED = "Event loop is closed"


class Checkpoints:
    """A folder with one checkpoint for each saved step, of which the newest two are kept.

    States are stored as host arrays, so they restore on any number and kind of devices.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()
        self._unreadable: list[int] = []  # all the steps, if `restore` could use none

    def steps(self) -> list[int]:
        """The saved steps, newest first. A checkpoint is named by its step once it is whole."""
        paths = self._folder.glob("*")
        return sorted((int(path.name) for path in paths if path.name.isdecimal()), reverse=True)

    def save(self, step: int, state: PyTree) -> None:
        """Writes a checkpoint, and only then removes older ones."""
        self._folder.mkdir(exist_ok=True)
        self._set_unreadable_aside()
        # Any checkpoint at or past this step is one that `restore` passed over.
        self.remove(from_step=step)
        arrays = _named_leaves(state)
        partial = self._folder / f"{step}.partial"
        try:
            with _without_echoes():
                _checkpointer().save(partial, arrays | {_CHECKSUM: _checksum(step, arrays)})
        except (OSError, ValueError) as error:
            code = re.search(r"os_error_code='(\d+)'|OS error (\d+)", str(error))
            cause = os.strerror(int(code[1] or code[2])) if code else str(error)[:200]
            raise OSError(f"cannot save step {step} in {self._folder}: {cause}") from error
        finally:
            self.erase_paths()
        partial.rename(self._folder / str(step))
        for old in self.steps()[_KEPT:]:
            shutil.rmtree(self._folder / str(old))

    def restore(self, like: PyTree) -> tuple[int, PyTree] | None:
        """The step and the state of the newest undamaged checkpoint, or None if there is none.

        Args:
          like: a state of the structure and the shapes that were saved.
        """
        steps = self.steps()
        for step in steps:
            try:
                return step, self._read(step, like)
            except Exception as error:  # orbax and tensorstore raise many types for one cause
                logger.warning(f"passing over damaged checkpoint {step} ({type(error).__name__})")
        self._unreadable = steps
        return None

    def remove(self, from_step: int = 0) -> None:
        """Removes the checkpoints from that step on, and any that were left half written."""
        later = [self._folder / str(step) for step in self.steps() if step >= from_step]
        unfinished = [
            *self._folder.glob("[0-9]*.partial"),
            *self._folder.glob("[0-9]*.orbax-checkpoint-tmp*"),
        ]
        for path in [*later, *unfinished]:
            shutil.rmtree(path)

    def erase_paths(self) -> None:
        """Empties the files in which orbax notes a checkpoint's absolute path. It reads none."""
        for path in self._folder.glob(f"[0-9]*/{_COMMIT_FILE}"):
            if path.stat().st_size:
                path.write_bytes(b"")

    def _read(self, step: int, like: PyTree) -> PyTree:
        expected = _named_leaves(like)
        found = _checkpointer().restore(self._folder / str(step))
        arrays = {name: np.reshape(found[name], leaf.shape) for name, leaf in expected.items()}
        # The checkpoints of version 0.1.0 hold the state and nothing else.
        has_checksum = len(found) > len(expected)
        if has_checksum and not np.array_equal(found[_CHECKSUM], _checksum(step, arrays)):
            raise ChecksumError
        return jax.tree.unflatten(jax.tree.structure(like), list(arrays.values()))

    def _set_unreadable_aside(self) -> None:
        """When no checkpoint opens, the fault may be this machine's, so none is deleted."""
        for step in self._unreadable:
            aside = self._folder / f"{step}.damaged"
            shutil.rmtree(aside, ignore_errors=True)
            (self._folder / str(step)).rename(aside)
        self._unreadable = []


class ChecksumError(Exception):
    """A checkpoint opens, but does not hold the values that were saved."""


def _checksum(step: int, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256(str(step).encode())
    for name in sorted(arrays):
        digest.update(f"{name} {arrays[name].dtype}".encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return np.frombuffer(digest.digest(), np.uint8)


@contextlib.contextmanager
def _without_echoes() -> Iterator[None]:
    """Silences what orbax logs about a failed save, so that the user sees only the exception."""
    log, report = logging.getLogger("absl"), sys.unraisablehook
    was_disabled, log.disabled = log.disabled, True
    # Each write still under way complains that orbax has left, so after a failure this stays.
    sys.unraisablehook = lambda one: None if str(one.exc_value) == _LOOP_CLOSED else report(one)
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
