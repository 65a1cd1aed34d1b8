"""Finds a space's preconditioner among the bundled and the cached ones, before measuring it."""

import contextlib
from pathlib import Path

import jax
import numpy as np
import safetensors.numpy

from sentspace_jax.base import Injection, LanguageModel
from sentspace_jax.engine.cache.compilation import active_cache
from sentspace_jax.errors import InputError
from sentspace_jax.fit.preconditioner import Preconditioner, estimate_preconditioner
from sentspace_jax.jax_utils.classes import are_own, node_classes
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import digest
from sentspace_jax.storage.tensors import fingerprint, read_tensors, write_tensors

BUNDLED = Path(__file__).parents[2] / "assets" / "preconditioners"
# The version of the method, which is part of every stored preconditioner's name. After any change
# to `estimate_preconditioner`, raise it and write the bundled preconditioner again.
_METHOD = 1


def find_preconditioner(
    model: LanguageModel, injection: Injection, provenance: Provenance
) -> Preconditioner:
    """Returns a space's preconditioner: a bundled one, a cached one, or else one measured now.

    Args:
        model: The space's model.
        injection: The space's injection.
        provenance: The space's identity, under which its preconditioner is stored.
    """
    # The code of a user's network may change while its fingerprint does not, so nothing is kept.
    network = model.network
    if not are_own([type(network), *node_classes((network, injection))]):
        return estimate_preconditioner(model, injection)
    bundled = read_preconditioner(BUNDLED / file_name(provenance))
    if bundled is not None:
        return bundled
    cache = active_cache()
    if cache is None:
        return estimate_preconditioner(model, injection)
    entry = f"{_digest(provenance)}-preconditioner"
    content = cache.read(entry)
    if content is not None:
        return Preconditioner(**jax.device_put(safetensors.numpy.load(content)))
    measured = estimate_preconditioner(model, injection)
    tensors = {name: np.ascontiguousarray(array) for name, array in vars(measured).items()}
    cache.write(entry, safetensors.numpy.save(tensors))
    return measured


def file_name(provenance: Provenance) -> str:
    """Names the file that a bundled preconditioner for this space would have."""
    return f"{_digest(provenance)}.safetensors"


def read_preconditioner(path: Path) -> Preconditioner | None:
    """Reads a preconditioner's file, or returns None if it is missing or damaged."""
    with contextlib.suppress(InputError, OSError):
        stored, metadata = read_tensors(path)
        if metadata.get("checksum") == fingerprint(stored):
            return Preconditioner(**jax.device_put(stored))
    return None


def write_preconditioner(path: Path, preconditioner: Preconditioner) -> None:
    """Writes a preconditioner's file atomically, with a checksum."""
    tensors = jax.device_get(vars(preconditioner))
    write_tensors(path, tensors, checksum=fingerprint(tensors))


def _digest(provenance: Provenance) -> str:
    """Digests all that decides a space's preconditioner."""
    return digest([_METHOD, provenance.fingerprint, provenance.injection])
