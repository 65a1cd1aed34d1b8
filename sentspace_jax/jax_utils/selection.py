"""The best few of many scores. On accelerators `lax.top_k` sorts all of them."""

import functools
import math

import jax
import jax.numpy as jnp

from sentspace_jax.base import Array

# So few are sorted in less time than 32 passes take to launch.
_FEW = 1024


def largest(scores: Array, count: int) -> Array:
    """The indices [count] of the largest `scores` [N], in any order. Ties go to lower indices."""
    if len(scores) <= _FEW:
        return ranked(scores, count)
    return jax.lax.platform_dependent(
        scores,
        cpu=functools.partial(ranked, count=count),
        default=functools.partial(radix_select, count=count),
    )


def ranked(scores: Array, count: int) -> Array:
    """`largest`, best first. A CPU has a kernel for it, but only in float32."""
    return jax.lax.top_k(scores.astype(jnp.float32), count)[1]


def radix_select(scores: Array, count: int) -> Array:
    """`largest`, ascending. The threshold is found bit by bit, in 32 passes that only count."""
    bits = jax.lax.bitcast_convert_type(scores.astype(jnp.float32), jnp.uint32)
    sign = jnp.uint32(1 << 31)
    keys = jnp.where(bits >= sign, ~bits, bits | sign)  # they order as the floats do

    def refine(threshold: Array, bit: Array) -> tuple[Array, None]:
        tried = threshold | (sign >> bit)
        return jnp.where((keys >= tried).sum() >= count, tried, threshold), None

    threshold, _ = jax.lax.scan(refine, jnp.uint32(0), jnp.arange(32, dtype=jnp.uint32))
    above, tied = keys > threshold, keys == threshold
    kept = jnp.cumsum(above) + jnp.minimum(jnp.cumsum(tied), count - above.sum())
    return jnp.searchsorted(kept, jnp.arange(1, count + 1)).astype(jnp.int32)


def top_k(scores: Array, count: int) -> tuple[Array, Array]:
    """`lax.top_k` of `scores` [N], which ranks only about 2 sqrt(N count) of them.

    The best `count` lie in the `count` blocks with the highest maxima, so the rest are left out.
    """
    size = math.isqrt(len(scores) // count)
    if size < 4:
        return jax.lax.top_k(scores, count)
    blocks = jnp.pad(scores, (0, -len(scores) % size), constant_values=-jnp.inf).reshape(-1, size)
    chosen = jnp.sort(jax.lax.top_k(blocks.max(axis=1), count)[1])
    values, places = jax.lax.top_k(blocks[chosen].ravel(), count)
    return values, chosen[places // size] * size + places % size


def argmax(scores: Array) -> Array:
    """`jnp.argmax` of `scores` [N], as two plain reductions, which a CPU vectorises."""
    indices = jnp.arange(len(scores), dtype=jnp.int32)
    return jnp.where(scores == scores.max(), indices, len(scores) - 1).min()
