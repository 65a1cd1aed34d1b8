"""Checkpoints of a training run: orbax folders, each with a checksum of what it holds.

orbax's `CheckpointManager` is not used, because it nests the state one folder deeper than the
stored format does.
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
from typing import Any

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
        """Returns the steps of the completely written checkpoints, newest first."""
        paths = self._folder.glob("*")
        return sorted((int(path.name) for path in paths if path.name.isdecimal()), reverse=True)

    def save(self, step: int, state: PyTree) -> None:
        """Writes `state` as the checkpoint of `step`, and only then removes older checkpoints.

        Raises:
            OSError: If the checkpoint cannot be written.
        """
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
        """Reads the newest undamaged checkpoint, and warns of each damaged one that it passes over.

        Args:
            like: A state with the same structure and shapes as the saved one.

        Returns:
            The checkpoint's step and its state, or None if no checkpoint can be read.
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
        """Removes the checkpoints of `from_step` and later, and any that were left half written."""
        later = [self._folder / str(step) for step in self.steps() if step >= from_step]
        unfinished = [
            *self._folder.glob("[0-9]*.partial"),
            *self._folder.glob("[0-9]*.orbax-checkpoint-tmp*"),
        ]
        for path in [*later, *unfinished]:
            shutil.rmtree(path)

    def erase_paths(self) -> None:
        """Empties the files in which orbax notes absolute paths, which it never reads again."""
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
        """Renames the checkpoints to STEP.damaged, if `restore` could read none of them.

        They are not deleted, because the fault may lie with this machine and not with the files.
        """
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
    log = logging.getLogger("absl")
    was_disabled = log.disabled
    report = sys.unraisablehook

    def report_unless_echo(unraisable: Any) -> None:
        if str(unraisable.exc_value) != _LOOP_CLOSED:
            report(unraisable)

    log.disabled = True
    sys.unraisablehook = report_unless_echo
    try:
        yield
    finally:
        log.disabled = was_disabled
    # After a failure the hook stays, because each write that is still under way will complain that
    # orbax's event loop has closed.
    sys.unraisablehook = report


def _named_leaves(state: PyTree) -> dict[str, np.ndarray]:
    """Flattens a state into host arrays, each named by its path in the tree."""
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
