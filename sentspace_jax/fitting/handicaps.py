"""Extra lead over the tokens through which a beam search loses a sentence.

A long sentence is far less likely as a whole than any of its prefixes. So a wide beam drops it
as soon as the end token, or a full stop and then the end token, ranks among the best few. The
objective adds a handicap to such tokens' logits wherever they are rivals.
"""

import numpy as np

from sentspace_jax.decoding.decoder import Decoded

# Most lost sentences are lost to the end token, so it starts two steps up.
_END_STEPS = 2


def first_handicaps(
    ids: np.ndarray, end_ids: tuple[int, ...], vocab_size: int, step: float
) -> np.ndarray:
    """[V]: handicaps for the end tokens, and for the last token, which invites an end."""
    handicaps = np.zeros(vocab_size, np.float32)
    handicaps[ids[-1:]] = step
    handicaps[list(end_ids)] = _END_STEPS * step
    return handicaps


def raised_handicaps(
    handicaps: np.ndarray, ids: np.ndarray, found: Decoded, end_ids: tuple[int, ...], step: float
) -> np.ndarray:
    """Raises the token at which the search's winner left the sentence."""
    wanted, winner = [*ids.tolist(), end_ids[0]], [*found.ids, end_ids[0]]
    fork = next((b for a, b in zip(wanted, winner, strict=False) if a != b), end_ids[0])
    raised = handicaps.copy()
    raised[list(end_ids) if fork == end_ids[0] else fork] += step
    return raised
