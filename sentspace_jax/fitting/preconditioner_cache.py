"""Preconditioners that need no measuring: the bundled model's, and those of earlier runs."""

import contextlib
from pathlib import Path

import jax

from sentspace_jax.base import Injection, LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.preconditioner import Preconditioner, estimate_preconditioner
from sentspace_jax.runtime.compilation_cache import cache_folder
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import digest
from sentspace_jax.storage.tensors import fingerprint, read_tensors, write_tensors

BUNDLED = Path(__file__).parents[1] / "assets" / "preconditioners"
# Raise it with any change to `estimate_preconditioner`, and write the bundled one again.
_METHOD = 1


def find_preconditioner(
    model: LanguageModel, injection: Injection, provenance: Provenance
) -> Preconditioner:
    """The bundled or the cached one, or else a new one, which any cache then keeps."""
    # A user's own network may change under the same fingerprint.
    if not type(model.network).__module__.startswith("sentspace_jax."):
        return estimate_preconditioner(model, injection)
    name, cache = file_name(provenance), cache_folder()
    for folder in filter(None, (BUNDLED, cache)):
        if found := read_preconditioner(folder / name):
            return found
    measured = estimate_preconditioner(model, injection)
    if cache:
        with contextlib.suppress(InputError, OSError):  # the next run only starts more slowly
            write_preconditioner(cache / name, measured)
    return measured


def file_name(provenance: Provenance) -> str:
    """From all that decides a space's preconditioner."""
    return f"{digest([_METHOD, provenance.fingerprint, provenance.injection])}.safetensors"


def read_preconditioner(path: Path) -> Preconditioner | None:
    """None if the file is missing or damaged."""
    with contextlib.suppress(InputError, OSError):
        stored, metadata = read_tensors(path)
        if metadata.get("checksum") == fingerprint(stored):
            return Preconditioner(**jax.device_put(stored))
    return None


def write_preconditioner(path: Path, preconditioner: Preconditioner) -> None:
    """Writes it atomically, with a checksum."""
    tensors = jax.device_get(vars(preconditioner))
    write_tensors(path, tensors, checksum=fingerprint(tensors))
