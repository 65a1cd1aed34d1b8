"""The sites of a transformer, which are the places where it can take the offset z'.

The offset is cut into slices z'_i, each as wide as the residual stream. There are three kinds:

- `block:3+6` adds z'_i to the residual stream before the i-th named block, at every position.
- `first:3+6` does the same at the first position only. Both kinds follow Subramani, Suresh and
  Peters (2022).
- `prefix:2` puts new positions before the start token. The i-th is the start token's embedding plus
  z'_i. This is prompt tuning (Lester et al. 2021).
"""

import dataclasses
import re

from sentspace_jax.errors import InputError

_BLOCKS = re.compile(r"(?:(block|first):)?(\d{1,6}(?:-\d{1,6})?(?:[+,]\d{1,6}(?:-\d{1,6})?)*)")
_PREFIX = re.compile(r"prefix(?::(\d{1,6}))?")


@dataclasses.dataclass(frozen=True)
class Site:
    """The place where a transformer takes the offset: either some blocks, or a prefix.

    Attributes:
        blocks: The blocks before which a slice is added, in ascending order. A prefix has none.
            A control vector's site may end in the model's depth, which stands for the final norm.
        first_only: Whether the slices are added only at the first position.
        prefix: The number of positions before the start token, or 0 for a site of blocks.
    """

    blocks: tuple[int, ...] = ()
    first_only: bool = False
    prefix: int = 0

    @property
    def slices(self) -> int:
        """The number of slices in the offset."""
        return self.prefix or len(self.blocks)

    @property
    def lowest_block(self) -> int:
        """The first block that the offset affects."""
        return min(self.blocks, default=0)

    def __str__(self) -> str:
        """Returns the standard spelling of the site, which is what files store."""
        if self.prefix:
            return f"prefix:{self.prefix}"
        kind = "first" if self.first_only else "block"
        return f"{kind}:{'+'.join(map(str, self.blocks))}"


def default_block(depth: int) -> int:
    """Returns the block before which the offset is added by default, in a model of that depth.

    Only the blocks from the site up run in each step of a fit, so a high site is cheap. It needs
    about as many steps as the middle block, for as long as a quarter of the blocks, and at least
    three, lie above it. A model too shallow for that takes the middle block.
    """
    return max(depth // 2, min(3 * depth // 4, depth - 3))


def parse_site(text: str | int | None, *, depth: int, positions: int) -> Site:
    """Reads a site as a user writes it.

    Args:
        text: A site such as "block:6", "block:9-11", "first:3+6" or "prefix:2". A bare number is a
            block. A bare "block" or "first" means the middle block, and None the `default_block`.
        depth: The number of blocks in the model.
        positions: The length of the model's context, which bounds a prefix.

    Raises:
        InputError: If the text is not a site, or the model does not have that site.
    """
    text = str(default_block(depth) if text is None else text)
    if text in ("block", "first"):
        return Site((depth // 2,), first_only=text == "first")
    found = _PREFIX.fullmatch(text)
    if found:
        count = int(found[1] or 1)
        if not 1 <= count <= positions - 2:
            raise InputError(f"site {text}: this model takes a prefix of 1 to {positions - 2}")
        return Site(prefix=count)
    found = _BLOCKS.fullmatch(text)
    if not found:
        raise InputError(
            f"a site is like block:6, block:9-11, block:3+6, first:6 or prefix:2, not {text!r}"
        )
    blocks: set[int] = set()
    for part in re.split("[+,]", found[2]):
        low, _, high = part.partition("-")
        if not int(low) <= int(high or low) < depth:
            raise InputError(f"site {text}: this model's blocks go from 0 to {depth - 1}")
        blocks.update(range(int(low), int(high or low) + 1))
    return Site(tuple(sorted(blocks)), first_only=found[1] == "first")
