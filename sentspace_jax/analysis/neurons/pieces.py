"""The stretch of text that each token spells."""

import itertools
import os
from collections.abc import Sequence

from sentspace_jax.base import Tokenizer


def token_pieces(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    """Joined, they are the text. A character of several byte tokens goes to the last of them."""
    text = tokenizer.decode(ids)
    starts = (tokenizer.decode(ids[:count]) for count in range(len(ids) + 1))
    shared = (len(os.path.commonprefix([one, text])) for one in starts)  # noqa: RUF071 (not paths)
    ends = itertools.accumulate(shared, max)
    return [text[start:end] for start, end in itertools.pairwise(ends)]
