"""The shape of a recipe's fits: how long, how sturdy, and how far from another of one sentence."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from sentspace_jax.analysis.editing import nearest_neighbours
from sentspace_jax.space import SentenceSpace
from sentspace_jax.status import Status
from sentspace_jax.storage.vectors import Vectors

_NOISE_SHARE = 0.25
_MIDPOINT_TOKENS = 64


def describe_fits(
    space: SentenceSpace, texts: Sequence[str], fits: Vectors, seed: int, **options: Any
) -> dict[str, float]:
    """Fits these distinct texts again with the options of `encode`: from the next seed, and,
    since two seeds' starts nearly coincide, from the vector of another sentence.
    """
    z, random = fits.z, np.random.RandomState(seed)
    refits = space.encode(texts, seed=seed + 1, **options)
    lengths = np.linalg.norm(z, axis=1)
    cycle, partners = random.permutation(len(z)), np.empty_like(z)
    partners[cycle] = refits.z[np.roll(cycle, 1)]

    from_afar = space.encode(texts, seed=seed + 1, init=partners, **options).z

    def holds(moved: np.ndarray) -> float:
        statuses = space.verify(dataclasses.replace(fits, z=moved))
        return 100 * statuses.count(Status.RECOVERED) / len(statuses)

    noise = random.standard_normal(z.shape) * lengths[:, None] * space.dim**-0.5
    cap = min(_MIDPOINT_TOKENS, fits.max_tokens)
    midpoints = space.search((z + partners) / 2, beam=fits.beam, max_tokens=cap)
    nearest = nearest_neighbours(refits, fits, top=1).rows[:, 0]
    return {
        "sentences": len(texts),
        "recovered": 100 * fits.recovered.mean(),
        "evaluations": fits.evaluations.mean(),
        "length": lengths.mean(),
        "holds_under_noise": holds(z + _NOISE_SHARE * noise),
        "same_sentence_distance": np.linalg.norm(z - refits.z, axis=1).mean(),
        "distance_from_a_far_start": np.linalg.norm(z - from_afar, axis=1).mean(),
        "other_sentence_distance": np.linalg.norm(z - partners, axis=1).mean(),
        "nearest_is_own": 100 * np.mean(nearest == np.arange(len(z))),
        "mean_of_two_fits_holds": holds((z + refits.z) / 2),
        "midpoints_ended": 100 * np.mean([one.finished for one in midpoints]),
        "midpoint_bits_per_byte": space.score([one.text for one in midpoints]).bits_per_byte,
        "text_bits_per_byte": space.score(texts).bits_per_byte,
    }
