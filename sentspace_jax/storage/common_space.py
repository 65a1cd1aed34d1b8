"""Brings two sets of vectors into one space, in which they can be added."""

import re
from typing import NamedTuple

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.storage.imported import Origin
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.records import describe_changes

WRAP_ADVICE = "tie an imported vector v to its model first, with load_for(v, model, site=).wrap(v)"

# Files hold a site in its standard spelling, which names every block.
_BLOCKS = re.compile(r"(block|first):(\d{1,6}(?:\+\d{1,6})*)", re.ASCII)


class Offsets(NamedTuple):
    """Vectors z [N, Z], with their space and, if they were imported, the hints of their file."""

    z: np.ndarray
    space: Provenance
    origin: Origin | None


class _Slices(NamedTuple):
    """A site of blocks, such as "block:3+6", and the size of the slice that each block takes."""

    kind: str
    blocks: list[int]
    width: int


def in_common_space(left: Offsets, right: Offsets) -> tuple[Provenance, np.ndarray, np.ndarray]:
    """Returns the space of a sum, and each term's z in it as float32.

    Vectors at different blocks meet at the union of those blocks, where each is zero at the blocks
    that it lacks. A file that names no model takes the other term's.

    Raises:
        InputError: If the two are for different models, or no site holds both.
    """
    if left.space.names_model and right.space.names_model:
        subject = "vectors cannot be added across models: the first was fitted"
        left.space.check_model(right.space.model, right.space.fingerprint, subject)
    # An export names a local model less fully than a vector file does.
    named = max(left, right, key=lambda term: (term.space.names_model, term.origin is None)).space
    first = _slices(left)
    second = _slices(right)
    if first and second and first.kind == second.kind:
        if first.width != second.width:
            raise InputError(
                f"vectors for models of width {first.width:,} and {second.width:,} cannot be added"
            )
        blocks = sorted({*first.blocks, *second.blocks})
        site = f"{first.kind}:{'+'.join(map(str, blocks))}"
        injection = {"kind": "identity", "dim": len(blocks) * first.width, "site": site}
        space = named._replace(injection=injection)
        return space, _spread(left.z, first, blocks), _spread(right.z, second, blocks)

    _check_same_injection(left, right)
    injection = max(left.space.injection, right.space.injection, key=len)
    space = named._replace(injection=dict(injection))
    return space, np.asarray(left.z, np.float32), np.asarray(right.z, np.float32)


def _slices(term: Offsets) -> _Slices | None:
    """Describes the term's blocks, or returns None unless z is the offset itself at some blocks."""
    injection = term.space.injection
    found = _BLOCKS.fullmatch(str(injection.get("site")))
    if not found or injection.get("kind") != "identity":
        return None
    blocks = [int(block) for block in found[2].split("+")]
    width, rest = divmod(term.z.shape[1], len(blocks))
    return None if rest else _Slices(found[1], blocks, width)


def _spread(z: np.ndarray, own: _Slices, blocks: list[int]) -> np.ndarray:
    """Returns z with a slice for each of `blocks`, which is zero at those that it did not have."""
    spread = np.zeros((len(z), len(blocks), own.width), np.float32)
    spread[:, np.searchsorted(blocks, own.blocks)] = z.reshape(len(z), len(own.blocks), own.width)
    return spread.reshape(len(z), len(blocks) * own.width)


def _check_same_injection(left: Offsets, right: Offsets) -> None:
    """Refuses terms whose values do not mean the same. An array says only how many it has."""
    first = left.space.injection
    second = right.space.injection
    if "kind" in first and "kind" in second:
        changes = describe_changes(first, second)
        if changes:
            raise InputError(
                f"these vectors reach their model in different ways ({changes}); a sum needs one "
                "site and one dim, or block: sites at the default dim"
            )
    elif "site" in first or "site" in second:
        raise InputError(f"an array does not say at which site it is added; {WRAP_ADVICE}")
    elif first["dim"] != second["dim"]:
        raise InputError(
            f"vectors of dim {first['dim']:,} and {second['dim']:,} cannot be added; {WRAP_ADVICE}"
        )
