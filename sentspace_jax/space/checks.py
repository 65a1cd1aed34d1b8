"""Checking the vectors that a caller gives to a space."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.errors import InputError
from sentspace_jax.fit.starts import random_starts
from sentspace_jax.storage.arrays import as_floats
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.framing import PLAIN, Framing
from sentspace_jax.storage.outputs import VECTOR_SUFFIXES, check_file_output
from sentspace_jax.storage.provenance import ENCODER, VECTORS, Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Sentence, Text

Start = Vectors | ArrayLike | Callable[[list[str]], ArrayLike]


def check_is_vectors(vectors: object) -> None:
    """Refuses a bare array, for work that needs to know which texts the vectors stand for."""
    if not isinstance(vectors, Vectors):
        raise InputError(f"this takes Vectors, as from encode or wrap, not {vectors!r:.60}")


def as_array(name: str, vectors: Vectors | ArrayLike, space: Provenance) -> np.ndarray:
    """Finite float32 [N, dim]. Refuses `Vectors` from another space, calling them `name`."""
    dim = space.injection["dim"]
    if isinstance(vectors, Vectors):
        vectors.provenance.check(space, VECTORS)
        vectors = vectors.z
    try:
        z = as_floats(vectors)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be Vectors or an array of numbers") from error
    if z.shape == (0,):
        return z.reshape(0, dim)
    if z.ndim not in (1, 2) or z.shape[-1] != dim:
        raise InputError(f"{name} must have shape [N, {dim}], not {list(z.shape)}")
    if not np.isfinite(z).all():
        raise InputError(f"{name} holds NaN or infinity")
    return np.atleast_2d(z)


def one_row_each(
    name: str, vectors: Vectors | ArrayLike, space: Provenance, count: int
) -> np.ndarray:
    """[count, dim], from as many vectors or from one [dim] for all."""
    z = as_array(name, vectors, space)
    if isinstance(vectors, Vectors):
        vectors.check_unsplit(name)
    shared = vectors.shared if isinstance(vectors, Vectors) else as_floats(vectors).ndim == 1
    if len(z) != count and not shared:
        raise InputError(f"{name} has {len(z)} rows for {count} texts")
    return np.broadcast_to(z, (count, z.shape[1]))


def never_fitted(vectors: Vectors | ArrayLike, count: int, own_prompts: bool) -> np.ndarray:
    """bool [count]: the decodings that no fitted vector stands behind."""
    if not isinstance(vectors, Vectors):
        return np.zeros(count, bool)
    if vectors.shared and not own_prompts:  # a pair that was left out concerns no other prompt
        return np.full(count, vectors.never_fitted.all())
    return np.broadcast_to(vectors.never_fitted, count)


def check_fitted_to(sentences: Sequence[Sentence], vectors: Vectors, space: Provenance) -> None:
    """Refuses vectors of another space, or of other texts."""
    as_array("vectors", vectors, space)
    if len(spans := vectors.spans()) != len(sentences):
        raise InputError(f"vectors has {len(spans)} rows for {len(sentences)} texts")
    for one, span in zip(sentences, spans, strict=True):
        last = span.stop - 1
        if not vectors.stands_for(last, vectors.known_by(last, one.text, one.ids.tolist())):
            raise InputError(f"vector {one.row} was not fitted to the text {one.text!r:.60}")


def as_starts(
    init: Start,
    space: Provenance,
    cap: int,
    texts: Sequence[Text],
    sentences: Sequence[Sentence],
    seed: int,
) -> np.ndarray:
    """A start for each sentence. A row that was never fitted is zero, and gets a random one."""
    if callable(init):
        getattr(init, "provenance", space).check(space, ENCODER)
        spelled = [
            one if isinstance(one, str) else sentences[at].text for at, one in enumerate(texts)
        ]
        # A text over the cap is not fitted, and must not stop the encoder.
        init = init([spelled[one.row] if len(one.ids) <= cap else "" for one in sentences])
    starts = one_row_each("init", init, space, len(sentences))
    if isinstance(init, Vectors):
        starts, rows = starts.copy(), np.flatnonzero(np.resize(init.blank, len(starts))).tolist()
        starts[rows] = random_starts([sentences[row].ids for row in rows], starts.shape[1], seed)
    return starts


def as_shared_start(init: Start, space: Provenance) -> np.ndarray:
    """[1, dim]."""
    if callable(init) or len(start := as_array("init", init, space)) != 1:
        raise InputError("a shared vector starts from one vector, so init must be one")
    return start


def check_splittable(texts: Sequence[Text], framing: Framing, shared: bool) -> None:
    """Only a plain text can be cut into pieces that join again."""
    if shared or framing != PLAIN or not all(isinstance(one, str) for one in texts):
        raise InputError("--split takes no prompts, --shared, --no-end or token ids")


def as_output(output: PathLike, init: Start | None) -> Path:
    """Refuses a name that no vector file may have, and the file from which the starts came."""
    starts = init.source if isinstance(init, Vectors) else getattr(init, "filename", None)
    # Only the job can tell whether a file that exists is its own finished work.
    return check_file_output(output, VECTOR_SUFFIXES, overwrite=True, inputs=[starts])


def as_lines(lines: ArrayLike | None, count: int) -> np.ndarray:
    """Line numbers [count], which are 0 where they are not known."""
    numbers = np.zeros(count, int) if lines is None else np.asarray(lines)
    if numbers.shape != (count,) or (count and numbers.dtype.kind not in "iu"):
        raise InputError(f"lines must be {count} whole numbers, one for each text")
    return numbers.astype(int)
