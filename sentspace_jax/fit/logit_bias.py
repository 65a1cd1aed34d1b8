"""The logit bias, which helps a sentence to survive a beam search wider than 1.

A long sentence is far less likely as a whole than any of its prefixes. A wide beam therefore drops
it as soon as an early ending ranks among the best few hypotheses, even if every token of the
sentence wins at its own position. The ending is usually the end token, or a full stop and then the
end token.

The remedy is to demand more lead over just those tokens. The objective sees the rivals' logits plus
a bias b [V]. Each time that a candidate fails to decode, b rises by one *step*, the recipe's
`logit_bias`, at the token through which the decoder left the sentence.
"""

import jax.numpy as jnp

from sentspace_jax.base import Array, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.decoding.verdict import padded_tokens

# Most sentences that fail are lost to an end token, so its bias starts at this many steps.
_END_STEPS = 2


def first_logit_bias(tokens: Tokens, end_ids: Array, vocab_size: int, step: float) -> Array:
    """Makes the bias [V] with which the fit of a sentence [T] begins.

    It covers the end tokens, and the sentence's last token. That is usually a full stop, after
    which the model expects to end.
    """
    tokens = tokens.without_prompt()
    last_token = jnp.where(tokens.length > 1, tokens.inputs[tokens.length - 1], end_ids[0])
    bias = jnp.zeros(vocab_size, jnp.float32).at[last_token].set(step)
    return bias.at[end_ids].set(_END_STEPS * step)


def raised_logit_bias(
    bias: Array, tokens: Tokens, decoded: Hypotheses, end_ids: Array, step: float
) -> Array:
    """Raises the bias of the first wrong token in a failed decoding.

    Args:
        bias: The bias so far [V].
        tokens: The sentence [T], with any prompt.
        decoded: The one hypothesis that the search preferred.
        end_ids: The ids [E] that end a sentence. They rise together if the decoding ended early,
            or if none of its tokens is wrong.
        step: The amount by which the bias rises.

    Returns:
        The new bias [V].
    """
    end_id = end_ids[0]
    tokens = tokens.without_prompt()
    wanted = jnp.where(tokens.mask, tokens.targets, end_id)
    said = padded_tokens(decoded, len(wanted), end_id)
    is_wrong = wanted != said
    wrong_token = jnp.where(is_wrong.any(), said[jnp.argmax(is_wrong)], end_id)

    ids = jnp.arange(len(bias))
    is_end = (ids[:, None] == end_ids).any(axis=1)
    return bias + step * jnp.where(wrong_token == end_id, is_end, ids == wrong_token)
