"""Checking the vectors that a caller gives to a space."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.errors import InputError
from sentspace_jax.space import importing
from sentspace_jax.storage import arithmetic
from sentspace_jax.storage.arrays import as_floats
from sentspace_jax.storage.provenance import VECTORS, Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted

ASK_FOR_A_PROMPT = (
    "a learned vector changes how the model answers, so it needs something to answer: "
    "give --prompt (prompts=)"
)


def check_is_vectors(vectors: object) -> None:
    """Refuses a bare array, for work that needs to know which texts the vectors stand for."""
    if not isinstance(vectors, Vectors):
        raise InputError(f"this takes Vectors, as from encode or wrap, not {vectors!r:.60}")


def check_has_prompts(vectors: object, prompts: object) -> None:
    """Refuses to decode a learned vector without a prompt, since it has no text of its own."""
    is_learned = isinstance(vectors, Vectors) and vectors.is_learned
    if is_learned and prompts is None:
        raise InputError(ASK_FOR_A_PROMPT)


def as_array(name: str, vectors: Vectors | ArrayLike, space: Provenance) -> np.ndarray:
    """Returns vectors as a finite float32 array [N, Z].

    Args:
        name: What an error message calls the vectors.
        vectors: `Vectors`, an array [N, Z], or a single vector [Z]. An array may keep the slices of
            a site apart, as [slices, width] or [N, slices, width].
        space: The space that they must belong to.

    Raises:
        InputError: If they are from another space, have the wrong shape or are not finite.
    """
    dim = space.injection["dim"]
    if isinstance(vectors, Vectors):
        _check_space(name, vectors, space)
        vectors = vectors.z
    try:
        z = importing.joined_slices(as_floats(vectors), space)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be Vectors or an array of numbers") from error
    if z.shape == (0,):
        return z.reshape(0, dim)
    if z.ndim not in (1, 2) or z.shape[-1] != dim:
        raise InputError(f"{name} must have shape [N, {dim}], not {list(z.shape)}")
    if not np.isfinite(z).all():
        raise InputError(f"{name} holds NaN or infinity")
    return np.atleast_2d(z)


def at_strength(vectors: Vectors | ArrayLike | None, strength: float, space: Provenance) -> Any:
    """Returns `strength * vectors`, for `Vectors` or an array. At 1 they are returned as they are.

    Raises:
        InputError: If the strength is no finite number, or if there are no vectors to scale.
    """
    strength = arithmetic.as_strength(strength)
    if strength == 1:
        return vectors
    if vectors is None:
        raise InputError("a strength scales vectors, and none were given")
    if isinstance(vectors, Vectors):
        return strength * vectors
    return arithmetic.scaled_array(as_array("vectors", vectors, space), strength)


def _check_space(name: str, vectors: Vectors, space: Provenance) -> None:
    """Refuses `Vectors` unless each of their rows is a vector of this space."""
    if vectors.origin is None:
        vectors.provenance.check(space, VECTORS)
    elif len(importing.rows_in(vectors, space)) != len(vectors):
        raise InputError(
            f"the rows of {name} are the slices of one vector at {space.injection['site']}; "
            "give their array, vectors.z, and it is taken as that vector"
        )


def one_row_each(
    name: str, vectors: Vectors | ArrayLike, space: Provenance, count: int
) -> np.ndarray:
    """Returns z [count, Z], from that many vectors, from a single one [Z] or from a shared one."""
    z = as_array(name, vectors, space)
    if isinstance(vectors, Vectors):
        vectors.check_unsplit(name)
        serves_all = vectors.shared or (len(z) == 1 and not vectors.has_texts)
    else:
        given = as_floats(vectors)
        serves_all = given.ndim == 1 or (given.ndim == 2 and len(given) > len(z))
    if len(z) != count and not serves_all:
        raise InputError(f"{name} has {counted(len(z), 'row')} for {counted(count, 'text')}")
    return np.broadcast_to(z, (count, z.shape[1]))


def never_fitted(vectors: Vectors | ArrayLike, count: int, own_prompts: bool) -> np.ndarray:
    """Returns a mask [count] of the decodings that no fitted vector stands behind.

    Args:
        vectors: What is to be decoded. A bare array always counts as fitted.
        count: The number of decodings, which for a single vector is that of its prompts.
        own_prompts: Whether the prompts are those that the vectors were fitted with.
    """
    if not isinstance(vectors, Vectors):
        return np.zeros(count, bool)
    if vectors.shared and not own_prompts:
        # That one text was left out of a shared fit says nothing about other prompts.
        return np.full(count, vectors.never_fitted.all())
    return np.broadcast_to(vectors.never_fitted, count)
