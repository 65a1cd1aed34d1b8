"""A strong-Wolfe line search that advances by one evaluation at a time.

Let f(a) be the loss after a step of size a along a fixed direction. The search accepts a step that
meets both conditions:

    f(a) <= f(0) + c1 * a * f'(0)      (sufficient decrease)
    |f'(a)| <= c2 * |f'(0)|            (curvature)

It lengthens the step until it has a *bracket*, an interval that must hold such a step, and then
narrows the bracket (Nocedal and Wright, "Numerical Optimization", Algorithms 3.5 and 3.6). The
caller owns the loop, so the rows of a batch never wait for one another's searches.
"""

from typing import NamedTuple

import jax.numpy as jnp

from sentspace_jax.base import Array
from sentspace_jax.jax_utils.trees import choose

# These are c1 and c2, as Nocedal and Wright advise for conjugate gradients. SciPy's c2 of 0.4 also
# accepts less exact steps, with which a fit needs more evaluations.
_DECREASE = 1e-4
_CURVATURE = 0.1
# The search fails after this many trials.
MOST_TRIALS = 30
# After this many trials, a search that has a bracket accepts any sufficient decrease. The slope is
# then probably too rough for the second condition ever to hold.
_PATIENCE = 8


class Trial(NamedTuple):
    """One evaluation along the line: the step size a, the value f(a) and the slope f'(a)."""

    step: Array
    value: Array
    slope: Array


class LineSearch(NamedTuple):
    """The state of a line search.

    Attributes:
        step: The step size to evaluate next.
        origin: The trial at a step size of 0.
        low: The best trial so far that has a sufficient decrease, or else the origin.
        high: The other end of the bracket. Its step is infinite until there is a bracket.
        trials: The number of evaluations so far.
    """

    step: Array
    origin: Trial
    low: Trial
    high: Trial
    trials: Array

    @property
    def failed(self) -> Array:
        """Whether the search has used up its trials."""
        return self.trials >= MOST_TRIALS


def begin(value: Array, slope: Array, first_step: Array) -> LineSearch:
    """Starts a line search.

    Args:
        value: The loss f(0) at the origin.
        slope: The slope f'(0) at the origin, which must be negative.
        first_step: The step size to try first.
    """
    origin = Trial(jnp.zeros_like(value), value, slope)
    beyond = origin._replace(step=jnp.full_like(value, jnp.inf))
    return LineSearch(first_step, origin, origin, beyond, jnp.int32(0))


def observe(search: LineSearch, value: Array, slope: Array) -> tuple[LineSearch, Array]:
    """Advances a line search by the evaluation at `search.step`.

    Args:
        search: The state of the search.
        value: The loss at that step.
        slope: The slope along the line at that step.

    Returns:
        The next state, and whether the step that was just evaluated is accepted.
    """
    origin = search.origin
    low = search.low
    high = search.high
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

    # A worse trial becomes the far end of the bracket. A better one becomes the low end, and if the
    # function is already rising there, the minimum lies between it and the old low end.
    passed_minimum = slope * jnp.sign(high.step - low.step) >= 0
    new_high = choose(improves, choose(passed_minimum, low, high), trial)
    new_low = choose(improves, trial, low)
    step = jnp.where(
        jnp.isfinite(new_high.step), _interpolate(new_low, new_high), _extrapolate(low, trial)
    )
    search = LineSearch(step, origin, new_low, new_high, search.trials + 1)
    return search, improves & (flat | impatient)


def _interpolate(low: Trial, high: Trial) -> Array:
    """Returns the step that minimises the cubic through both ends of the bracket.

    The step is kept 5% of the bracket away from either end, so that the bracket always shrinks. If
    the cubic has no minimum, the step is the midpoint.
    """
    span = high.step - low.step
    bend = low.slope + high.slope - 3 * (high.value - low.value) / span
    root = jnp.sign(span) * jnp.sqrt(bend**2 - low.slope * high.slope)
    share = 1 - (high.slope + root - bend) / (high.slope - low.slope + 2 * root)
    return low.step + span * jnp.where(jnp.isfinite(share), jnp.clip(share, 0.05, 0.95), 0.5)


def _extrapolate(earlier: Trial, later: Trial) -> Array:
    """Returns the step at which the slope would reach zero if it kept changing at the same rate.

    The step is kept between 1.2 and 5 times that of the later trial.
    """
    reach = later.step - later.slope * (later.step - earlier.step) / (later.slope - earlier.slope)
    reach = jnp.where(later.slope > earlier.slope, reach, jnp.inf)
    return jnp.clip(reach, 1.2 * later.step, 5 * later.step)
