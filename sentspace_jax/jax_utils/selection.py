"""Finds the best few of many scores. On an accelerator, `lax.top_k` would sort all of them."""

import functools
import math

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array

# Up to this many scores are simply sorted, which is quicker than launching 32 passes over them.
_FEW = 1024


def largest(scores: Array, count: int) -> Array:
    """Returns the indices [count] of the largest `scores` [N], in no particular order.

    Ties go to the lower index. The method is chosen to suit the platform.
    """
    if len(scores) <= _FEW:
        return ranked(scores, count)
    return jax.lax.platform_dependent(
        scores,
        cpu=functools.partial(ranked, count=count),
        default=functools.partial(radix_select, count=count),
    )


def ranked(scores: Array, count: int) -> Array:
    """Returns the indices [count] of the largest `scores` [N], the best first.

    The scores are converted to float32, the only type for which a CPU has a fast kernel.
    """
    return jax.lax.top_k(scores.astype(jnp.float32), count)[1]


def radix_select(scores: Array, count: int) -> Array:
    """Returns the indices [count] of the largest `scores` [N], in ascending order of index.

    Nothing is sorted. The least score to keep is found one bit at a time, in 32 passes that each
    count the scores above a trial threshold.
    """
    bits = jax.lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.uint32)
    sign = jnp.uint32(1 << 31)
    keys = jnp.where(bits >= sign, ~bits, bits | sign)  # integers in the same order as the floats

    def refine(threshold: Array, bit: Array) -> tuple[Array, None]:
        tried = threshold | (sign >> bit)
        return jnp.where((keys >= tried).sum() >= count, tried, threshold), None

    threshold, _ = jax.lax.scan(refine, jnp.uint32(0), jnp.arange(32, dtype=jnp.uint32))
    above = keys > threshold
    tied = keys == threshold
    # `kept[i]` counts the chosen scores up to index i: all above the threshold, and the first ties.
    kept = jnp.cumsum(above) + jnp.minimum(jnp.cumsum(tied), count - above.sum())
    return jnp.searchsorted(kept, jnp.arange(1, count + 1)).astype(jnp.int32)


def top_k(scores: Array, count: int) -> tuple[Array, Array]:
    """Computes `lax.top_k` of `scores` [N], while ranking only about 2 sqrt(N * count) of them.

    The scores are cut into blocks. The best `count` scores must lie in the `count` blocks with the
    highest maxima, so the other blocks are left out.

    Returns:
        The largest scores [count], the best first, and their indices [count].
    """
    size = math.isqrt(len(scores) // count)
    if size < 4:
        return jax.lax.top_k(scores, count)
    blocks = jnp.pad(scores, (0, -len(scores) % size), constant_values=-jnp.inf).reshape(-1, size)
    chosen = jnp.sort(jax.lax.top_k(blocks.max(axis=1), count)[1])
    values, places = jax.lax.top_k(blocks[chosen].ravel(), count)
    return values, chosen[places // size] * size + places % size


def argmax(scores: Array) -> Array:
    """Computes `jnp.argmax` of `scores` [N] as two plain reductions, which a CPU can vectorise."""
    indices = jnp.arange(len(scores), dtype=jnp.int32)
    return jnp.where(scores == scores.max(), indices, len(scores) - 1).min()
