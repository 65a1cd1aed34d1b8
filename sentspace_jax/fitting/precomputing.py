"""Running the part of a costly model that no offset changes, once for each sentence."""

import functools
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import Array, Model, PyTree, Tokens
from sentspace_jax.conditioning import full_precision
from sentspace_jax.runtime import devices
from sentspace_jax.text.sentences import Sentence
from sentspace_jax.trees import take


class Precomputed:
    """Holds the result on the host, from just before a sentence is fitted until it is done."""

    def __init__(self, network: Model, mesh: Mesh) -> None:
        self._run = functools.partial(
            devices.map_rows(_precompute, mesh), devices.replicate(network, mesh)
        )
        self._kept: dict[int, PyTree] = {}

    def __contains__(self, sentence: Sentence) -> bool:
        return sentence.row in self._kept

    def add(self, sentences: Sequence[Sentence], tokens: Tokens) -> None:
        """Runs the batch `tokens`, whose first rows are these sentences."""
        batch = self._run(tokens.inputs)
        for index, sentence in enumerate(sentences):
            self._kept[sentence.row] = take(batch, (index, slice(len(sentence.ids) + 1)))

    def batch(self, sentences: Iterable[Sentence], positions: int) -> PyTree:
        """[B, positions, ...]. Padding repeats the last position, as zeros might give NaN."""

        def stack(*leaves: np.ndarray) -> np.ndarray:
            return np.stack([one[np.minimum(np.arange(positions), len(one) - 1)] for one in leaves])

        return jax.tree.map(stack, *(self._kept[sentence.row] for sentence in sentences))

    def remove(self, sentence: Sentence) -> None:
        """Frees a finished sentence's memory."""
        del self._kept[sentence.row]


@full_precision
def _precompute(network: Model, inputs: Array) -> PyTree:
    return network.precompute(inputs)
