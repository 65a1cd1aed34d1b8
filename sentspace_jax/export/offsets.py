"""Helpers that exports and `torch.steered` share: choosing rows, and making offsets of them.

An offset is what a vector z becomes inside the network, and so is what another tool must add.
"""

import json

import numpy as np

from sentspace_jax.base import Injection
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.models.injection import Projection
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.space.importing import read_site
from sentspace_jax.status import Status
from sentspace_jax.storage.model_paths import public_name
from sentspace_jax.storage.vectors import Vectors


def choose_rows(vectors: Vectors, row: int | None) -> Vectors:
    """Returns one row of the vectors, or all if `row` is None. Refuses rows that hold no vector."""
    if not isinstance(vectors, Vectors):
        raise InputError(
            f"this takes Vectors, as from encode, Vectors.load or wrap, not {vectors!r:.60}"
        )
    vectors.check_has_space("these vectors")
    if not len(vectors):
        raise InputError("there are no vectors")
    if row is not None:
        check_integer("row, counted from 0,", row, 0, len(vectors) - 1)
        vectors = vectors[row]
    if vectors.blank.all():
        status = Status(vectors.status[0])
        raise InputError(f"no vector was fitted for this text ({status}): {status.message}")
    return vectors


def failed_rows(vectors: Vectors) -> np.ndarray:
    """Returns the indices of the texts whose fit failed. Rows without a verdict have not failed."""
    unjudged = [Status.EMPTY.value, Status.CHANGED.value, Status.RUNNING.value]
    no_verdict = np.isin(vectors.status, unjudged)
    return np.flatnonzero(~vectors.recovered & ~no_verdict)


def failure_notice(vectors: Vectors) -> str | None:
    """Returns a warning that some texts may not come back, or None if there is no need of one."""
    if (vectors.status == Status.RUNNING.value).any() and not vectors.is_style:
        return "this vector's fit had not ended, so it may not say its texts"
    count = len(failed_rows(vectors))
    total = len(vectors.status)
    if not count or vectors.is_style:
        return None
    if total == 1:
        return f"the text was not recovered ({vectors.status[0]}), so this vector says another"
    return f"{count:,} of {total:,} texts were not recovered, so other texts come in their place"


def site_of(vectors: Vectors) -> Site | None:
    """Returns where the vectors act in a transformer, or None for any other model."""
    site = vectors.injection.get("site")
    return None if site is None else read_site(site)


def project(z: np.ndarray, injection: Injection) -> np.ndarray:
    """Returns the offsets [N, S] that a projection makes of z. Other injections leave z as is."""
    # The product is taken in NumPy, because accelerators round matrix products by default.
    return z @ np.asarray(injection.matrix).T if isinstance(injection, Projection) else z


def describe(vectors: Vectors) -> dict[str, str]:
    """Returns the metadata of an export: the model and site, and the verdict on its texts."""
    is_split = (vectors.pieces > 1).any()
    failed = [] if vectors.is_style else failed_rows(vectors).tolist()
    facts = {
        "model": public_name(vectors.model),
        "revision": vectors.revision,
        "fingerprint": vectors.fingerprint,
        "site": vectors.injection.get("site"),
        "start_id": None if vectors.chat else vectors.fitting.get("start_id"),
        "end_of_turn_id": vectors.framing.end_of_turn,
        "not_recovered": json.dumps(failed) if failed else None,
        "text_index": json.dumps(vectors.text_index.tolist()) if is_split else None,
    }
    return {key: str(value) for key, value in facts.items() if value is not None}
