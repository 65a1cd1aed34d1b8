"""The pages' colour scales."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_ORANGE, _BLUE, _PURPLE, _GREEN = "230,97,1", "33,102,222", "140,90,200", "27,158,119"


class Scale(NamedTuple):
    """White at `zero`, and darkest from `reach` away on."""

    reach: float
    above: str = _ORANGE  # as red, green and blue
    below: str | None = _BLUE  # None where no value lies below
    zero: float = 0.0
    steps: int = 4  # between the legend's first colour and its last

    @property
    def ticks(self) -> np.ndarray:
        """The values that a legend shows."""
        return self.zero + self.reach * np.linspace(-1 if self.below else 0, 1, self.steps + 1)


MARGINS = Scale(5, above=_BLUE, below=_ORANGE)
SURPRISALS = Scale(20, above=_PURPLE, below=None)


def unit_scale(rows: Iterable[np.ndarray]) -> Scale:
    """One serves all of a unit's rows, so that their colours compare."""
    sizes = np.abs(np.concatenate([[], *rows]))
    # Cells are unbounded, and one spike would bleach everything else.
    reach = (np.quantile(sizes, 0.98) or sizes.max()) if sizes.any() else 1.0
    return Scale(float(f"{reach:.2g}"))


def property_scale(rows: Iterable[np.ndarray]) -> Scale:
    """From its least value to its greatest."""
    values = np.unique(np.concatenate([[], *rows]))
    low, high = (values[0], values[-1]) if len(values) else (0, 0)
    return Scale(high - low or 1, _GREEN, None, zero=low, steps=4 if len(values) > 2 else 1)
