"""The colour scales with which the HTML pages shade tokens."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Each colour is its red, green and blue, as CSS takes them.
_ORANGE = "230,97,1"
_BLUE = "33,102,222"
_PURPLE = "140,90,200"
_GREEN = "27,158,119"


class Scale(NamedTuple):
    """A map from numbers to colours, which is white at `zero` and darkens away from it.

    Attributes:
        reach: The distance from `zero` at which the colour is darkest.
        above: The colour of values above `zero`.
        below: The colour of values below `zero`, or None if there are no such values.
        zero: The value that is white.
        steps: The number of steps from the legend's first colour to its last.
    """

    reach: float
    above: str = _ORANGE
    below: str | None = _BLUE
    zero: float = 0.0
    steps: int = 4

    @property
    def ticks(self) -> np.ndarray:
        """The values that a legend shows."""
        return self.zero + self.reach * np.linspace(-1 if self.below else 0, 1, self.steps + 1)


MARGINS = Scale(5, above=_BLUE, below=_ORANGE)
SURPRISALS = Scale(20, above=_PURPLE, below=None)


def unit_scale(rows: Iterable[np.ndarray]) -> Scale:
    """Makes one scale for a unit's activations in all the texts, so that their colours compare."""
    sizes = np.abs(np.concatenate([[], *rows]))
    if not sizes.any():
        return Scale(1.0)
    # An LSTM's cells are unbounded, and scaling to one spike would make every other token pale.
    reach = np.quantile(sizes, 0.98) or sizes.max()
    return Scale(float(f"{reach:.2g}"))


def property_scale(rows: Iterable[np.ndarray]) -> Scale:
    """Makes a scale that runs from a property's least value in the texts to its greatest."""
    values = np.unique(np.concatenate([[], *rows]))
    low, high = (values[0], values[-1]) if len(values) else (0, 0)
    return Scale(high - low or 1, _GREEN, None, zero=low, steps=4 if len(values) > 2 else 1)
