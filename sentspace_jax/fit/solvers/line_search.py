"""A strong-Wolfe line search that advances by one evaluation at a time.

It accepts a step a along a line f once f(a) <= f(0) + c1 a f'(0) and |f'(a)| <= c2 |f'(0)|. It
brackets such a step and then narrows the bracket (Nocedal and Wright, Algorithms 3.5 and 3.6).
Because it holds no loop, the rows of a batch never wait for one another's searches.
"""

from typing import NamedTuple

import jax.numpy as jnp

from sentspace_jax.base import Array
from sentspace_jax.jax_utils.trees import choose

# c1 and c2, as Nocedal and Wright advise for conjugate gradients. SciPy's c2 of 0.4 would accept
# all these steps, and rougher ones, with which a fit takes a quarter more evaluations.
_DECREASE = 1e-4
_CURVATURE = 0.1
_MOST_TRIALS = 30
# After this many trials inside a bracket, any sufficient decrease will do: the slope is rough.
_PATIENCE = 8


class Trial(NamedTuple):
    """The function along the line, at one step size."""

    step: Array
    value: Array
    slope: Array


class LineSearch(NamedTuple):
    """A search under way. `step` is the one to evaluate next."""

    step: Array
    origin: Trial
    low: Trial  # the best trial with a sufficient decrease
    high: Trial  # the bracket's other end; its step is infinite until there is a bracket
    trials: Array

    @property
    def failed(self) -> Array:
        """Whether it has used up its trials."""
        return self.trials >= _MOST_TRIALS


def begin(value: Array, slope: Array, first_step: Array) -> LineSearch:
    """Starts from a point where the function has this value and this (negative) slope."""
    origin = Trial(jnp.zeros_like(value), value, slope)
    beyond = origin._replace(step=jnp.full_like(value, jnp.inf))
    return LineSearch(first_step, origin, origin, beyond, jnp.int32(0))


def observe(search: LineSearch, value: Array, slope: Array) -> tuple[LineSearch, Array]:
    """Takes the evaluation at `search.step`. Returns the search, and whether to accept the step."""
    origin, low, high = search.origin, search.low, search.high
    trial = Trial(search.step, value, slope)
    # NaN fails each comparison, and so counts as a step too far.
    improves = (
        (value <= origin.value + _DECREASE * trial.step * origin.slope)
        & (value <= low.value)
        & jnp.isfinite(value)
        & jnp.isfinite(slope)
    )
    flat = jnp.abs(slope) <= -_CURVATURE * origin.slope
    impatient = (search.trials >= _PATIENCE) & jnp.isfinite(high.step) & (value < origin.value)

    passed_minimum = slope * jnp.sign(high.step - low.step) >= 0
    new_high = choose(improves, choose(passed_minimum, low, high), trial)
    new_low = choose(improves, trial, low)
    step = jnp.where(
        jnp.isfinite(new_high.step), _interpolate(new_low, new_high), _extrapolate(low, trial)
    )
    search = LineSearch(step, origin, new_low, new_high, search.trials + 1)
    return search, improves & (flat | impatient)


def _interpolate(low: Trial, high: Trial) -> Array:
    """The minimum of the cubic through both ends, kept away from either."""
    span = high.step - low.step
    bend = low.slope + high.slope - 3 * (high.value - low.value) / span
    root = jnp.sign(span) * jnp.sqrt(bend**2 - low.slope * high.slope)
    share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root)
    return low.step + span * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.05, 0.95), 0.5)


def _extrapolate(earlier: Trial, later: Trial) -> Array:
    """Where the slope would reach zero if it kept its trend, at most five times as far out."""
    reach = later.step - later.slope * (later.step - earlier.step) / (later.slope - earlier.slope)
    reach = jnp.where(later.slope > earlier.slope, reach, jnp.inf)
    return jnp.clip(reach, 1.2 * later.step, 5 * later.step)
