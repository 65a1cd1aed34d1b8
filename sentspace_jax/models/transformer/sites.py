"""Where in a transformer the offset z' is added. It is cut into slices z'_i of the model's width.

block:b+...   x[t] += z'_i on the residual stream before the i-th named block, at every t
first:b+...   the same at t = 0 alone (both as in Subramani, Suresh and Peters 2022)
prefix:n      the n embeddings start + z'_i come first (prompt tuning, Lester et al. 2021)
"""

import dataclasses
import re

from sentspace_jax.errors import InputError

_BLOCKS = re.compile(r"(?:(block|first):)?(\d{1,6}(?:-\d{1,6})?(?:[+,]\d{1,6}(?:-\d{1,6})?)*)")
_PREFIX = re.compile(r"prefix(?::(\d{1,6}))?")


@dataclasses.dataclass(frozen=True)
class Site:
    """Some blocks, or a prefix."""

    blocks: tuple[int, ...] = ()  # ascending
    first_only: bool = False  # at the first position, rather than at all
    prefix: int = 0  # embeddings before the start token

    @property
    def slices(self) -> int:
        """How many the offset has."""
        return self.prefix or len(self.blocks)

    @property
    def lowest_block(self) -> int:
        """No offset changes the blocks below this one."""
        return min(self.blocks, default=0)

    def __str__(self) -> str:
        """The one spelling that files hold."""
        if self.prefix:
            return f"prefix:{self.prefix}"
        return f"{'first' if self.first_only else 'block'}:{'+'.join(map(str, self.blocks))}"


def parse_site(text: str | int | None, *, depth: int, positions: int) -> Site:
    """Reads a site for a model of `depth` blocks. A bare `block` or `first` is the middle one."""
    text = "block" if text is None else str(text)
    if text in ("block", "first"):
        return Site((depth // 2,), text == "first")
    if found := _PREFIX.fullmatch(text):
        count = int(found[1] or 1)
        if not 1 <= count <= positions - 2:
            raise InputError(f"site {text}: this model takes a prefix of 1 to {positions - 2}")
        return Site(prefix=count)
    if not (found := _BLOCKS.fullmatch(text)):
        raise InputError(
            f"a site is like block:6, block:9-11, block:3+6, first:6 or prefix:2, not {text!r}"
        )
    blocks: set[int] = set()
    for part in re.split("[+,]", found[2]):
        low, _, high = part.partition("-")
        if not int(low) <= int(high or low) < depth:
            raise InputError(f"site {text}: this model's blocks go from 0 to {depth - 1}")
        blocks.update(range(int(low), int(high or low) + 1))
    return Site(tuple(sorted(blocks)), found[1] == "first")
