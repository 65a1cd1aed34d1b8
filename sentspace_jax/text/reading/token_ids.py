"""Token ids in a file, and the attention mask that says which of them are padding."""

import re
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.chats import Fields
from sentspace_jax.text.reading.columns import Column, fold_name

_IDS = "input_ids"
_LIST_OF_NUMBERS = re.compile(r"\s*\[[\d\s,]*\]\s*")


def mask_name(column: Column) -> str:
    """Returns the name of a column's mask: "chosen_attention_mask" for "chosen_input_ids"."""
    name = fold_name(column.names[0])
    return f"{name.removesuffix(_IDS) if name.endswith(_IDS) else ''}attention_mask"


def is_ids(cell: Any) -> bool:
    """Tells whether a cell is a list of token ids."""
    return isinstance(cell, list) and {type(item) for item in cell} == {int}


def without_padding(column: Column, cell: Any, fields: Fields) -> Any:
    """Returns the ids of a cell that its attention mask keeps. Any other cell stays as it is.

    Args:
        column: The cell's column. If its name ends in `input_ids`, a table may spell the ids.
        cell: The text or the prompt.
        fields: The record's other values, among which the mask is looked for.

    Raises:
        InputError: If the mask does not suit the ids.
    """
    is_named = fold_name(column.names[0]).endswith(_IDS)
    ids = _parse_numbers(cell) if is_named else cell
    name = mask_name(column)
    mask = _parse_numbers(fields.get(name))
    if not is_ids(ids) or mask is None:
        return ids
    is_as_long = isinstance(mask, list) and len(mask) == len(ids)
    if not is_as_long and not is_named:
        return ids  # the mask belongs to another column
    if not is_as_long or not all(kept in (0, 1) for kept in mask) or not any(mask):
        raise InputError(f"{name} must have a 0 or a 1 for each of the {len(ids):,} ids, and a 1")
    return [token for token, kept in zip(ids, mask, strict=True) if kept]


def _parse_numbers(cell: Any) -> Any:
    """Reads a list of numbers as JSON spells it, or as NumPy does, without commas."""
    if isinstance(cell, str) and _LIST_OF_NUMBERS.fullmatch(cell):
        return [int(number) for number in re.findall(r"\d+", cell)]
    return cell
