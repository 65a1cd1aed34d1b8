"""From fitted vectors z to the offsets z' that other tools add."""

import logging

import numpy as np

from sentspace_jax.base import Injection
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.models.injection import Projection
from sentspace_jax.models.transformer.sites import Site, parse_site
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)

_LARGEST = 1 << 16  # more blocks or embeddings than any site has


def choose_rows(vectors: Vectors, row: int | None) -> Vectors:
    """That row, or all of them. Refuses a choice that holds no vector."""
    if not isinstance(vectors, Vectors):
        raise InputError(
            f"this takes Vectors, as from encode, Vectors.load or wrap, not {vectors!r:.60}"
        )
    if not len(vectors):
        raise InputError("there are no vectors")
    if row is not None:
        check_integer("row, counted from 0,", row, 0, len(vectors) - 1)
        vectors = vectors[row]
    if vectors.blank.all():
        status = Status(vectors.status[0])
        raise InputError(f"no vector was fitted for this text ({status}): {status.message}")
    return vectors


def warn_of_flaws(vectors: Vectors) -> None:
    """Says why another tool will not give the texts back whole."""
    failed = ~vectors.recovered & (vectors.status != Status.EMPTY)
    if failed.any():
        which = "the text" if failed.size == 1 else f"{failed.sum()} of {failed.size} texts"
        logger.warning(f"{which} did not come back when fitted, so expect other text")
    if blank := vectors.blank.sum():
        logger.warning(f"{blank} of {len(vectors)} rows were never fitted, and hold zeros")
    if (vectors.pieces > 1).any():
        logger.warning("a row of a split text gives only its own piece")
    if vectors.beam > 1:
        logger.warning(f"the fit was for beam {vectors.beam}, so greedy decoding may differ")


def site_of(vectors: Vectors) -> Site | None:
    """Where they act in a transformer, or None for any other model."""
    site = vectors.injection.get("site")
    return None if site is None else parse_site(site, depth=_LARGEST, positions=_LARGEST)


def project(z: np.ndarray, injection: Injection) -> np.ndarray:
    """[N, S] under a projection, or else z. In NumPy, since accelerators round their products."""
    return z @ np.asarray(injection.matrix).T if isinstance(injection, Projection) else z


def describe(vectors: Vectors) -> dict[str, str]:
    """What the offsets are for, as a file's metadata."""
    facts = {
        "model": vectors.model,
        "revision": vectors.revision,
        "fingerprint": vectors.fingerprint,
        "site": vectors.injection.get("site"),
        "start_id": None if vectors.chat else vectors.fitting.get("start_id"),
        "end_of_turn_id": vectors.framing.end_of_turn,
    }
    return {key: str(value) for key, value in facts.items() if value is not None}
