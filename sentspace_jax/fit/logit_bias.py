"""A logit bias on the tokens through which a beam search loses a sentence.

A long sentence is far less likely as a whole than any of its prefixes. So a wide beam drops it
as soon as the end token, or a full stop and then the end token, ranks among the best few. The
objective sees rivals + b, with a bias b [V] that grows by the recipe's `logit_bias` at the token
where a failed search left the sentence.
"""

import jax.numpy as jnp

from sentspace_jax.base import Array, Tokens

# Most lost sentences are lost to the end token, so it starts two steps up.
_END_STEPS = 2


def first_logit_bias(tokens: Tokens, end_ids: Array, vocab_size: int, step: float) -> Array:
    """[V]: for the end tokens, and for the last token, which invites an end."""
    last = jnp.where(tokens.length > 1, tokens.inputs[tokens.length - 1], end_ids[0])
    return jnp.zeros(vocab_size, jnp.float32).at[last].set(step).at[end_ids].set(_END_STEPS * step)


def raised_logit_bias(
    bias: Array, wanted: Array, found: Array, end_ids: Array, step: float
) -> Array:
    """Raises the token at which the search's winner left the sentence.

    Both `wanted` and `found` [T] are padded with the first end token.
    """
    fork = jnp.where((wanted != found).any(), found[jnp.argmax(wanted != found)], end_ids[0])
    ids = jnp.arange(len(bias))
    ends = (ids[:, None] == end_ids).any(axis=1)
    return bias + step * jnp.where(fork == end_ids[0], ends, ids == fork)
