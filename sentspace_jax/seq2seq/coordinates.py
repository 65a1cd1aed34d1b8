"""The coordinates in which an encoder for a frozen model learns, kept with its run.

A checkpoint means nothing under another preconditioner, and measuring one again can give another:
on other hardware, or in a later release.
"""

import logging
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from sentspace_jax.errors import InputError
from sentspace_jax.fitting.preconditioner import Preconditioner
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.tensors import fingerprint
from sentspace_jax.training.run_folder import RunFolder

logger = logging.getLogger(__name__)

_FILE = "preconditioner.safetensors"
_TENSORS = "scale", "directions", "shrinkage"


def kept_preconditioner(run: RunFolder, space: SentenceSpace) -> Preconditioner:
    """The one that the run's checkpoints were trained in. A new run takes the space's."""
    path, has_checkpoints = run.path / _FILE, bool(run.checkpoints.steps())
    if not (has_checkpoints and path.exists()):
        if has_checkpoints:  # 0.1.0 stored none
            logger.info(f"{run.path} holds no preconditioner: measuring it again, to keep")
        _write(path, space.preconditioner)
    return _read(path)


def _write(path: Path, preconditioner: Preconditioner) -> None:
    tensors = {
        name: np.ascontiguousarray(getattr(preconditioner, name), np.float32) for name in _TENSORS
    }
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(tensors, {"checksum": fingerprint(tensors, b"")}))


def _read(path: Path) -> Preconditioner:
    damaged = f"{path} is damaged; restore it, or remove it to have it measured again"
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            checksum = (file.metadata() or {}).get("checksum")
            tensors = {name: file.get_tensor(name) for name in _TENSORS}
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(damaged) from error
    if checksum != fingerprint(tensors, b""):
        raise InputError(damaged)
    return Preconditioner(**jax.device_put(tensors))
