"""Token ids in a file, with the mask that shows their padding and the labels of their answer."""

import re
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.columns import Column, fold_name
from sentspace_jax.text.reading.fields import Fields

_IDS = "input_ids"
_MASK = "attention_mask"
_LABELS = "labels"
_NO_LOSS = -100  # the label by which PyTorch leaves a token out of the loss
_LIST_OF_NUMBERS = re.compile(r"\s*\[(?:[\s,]|-?\d{1,18}+(?![-\d]))*+\]\s*")


def keys_beside(column: Column) -> list[str]:
    """Returns the keys that may hold the mask and the labels of a column's ids."""
    prefixes = [_prefix(column)]
    if column.names[0].isdecimal():  # Its name is not known before the file is read.
        prefixes += ["chosen_", "rejected_", "prompt_"]
    return [prefix + name for prefix in prefixes for name in (_MASK, _LABELS)]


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
    ids = _as_ids(column, cell)
    if not is_ids(ids):
        return ids
    return [ids[index] for index in _unpadded(column, ids, fields)]


def split_by_labels(column: Column, cell: Any, fields: Fields) -> tuple[list[int] | None, Any]:
    """Returns the ids before the last run of labelled ids, and that run, both without padding.

    Labels that are not copies of the ids, such as a classifier's, do not count. If none count, this
    returns None and what `without_padding` does.

    Raises:
        InputError: If the mask does not suit the ids, or if the labels leave out every id.
    """
    ids = _as_ids(column, cell)
    name = _prefix(column) + _LABELS
    labels: Any = (
        _parse_numbers(fields.get(name)) if _is_named_ids(column) and is_ids(ids) else None
    )
    is_as_long = isinstance(labels, list) and len(labels) == len(ids)
    if not is_as_long or any(label not in (_NO_LOSS, ids[at]) for at, label in enumerate(labels)):
        return None, without_padding(column, ids, fields)

    places = _unpadded(column, ids, fields)
    while places and labels[places[-1]] == _NO_LOSS:
        places.pop()
    if not places:
        raise InputError(f"{name} is {_NO_LOSS} for every id, which leaves no text: remove the row")
    last_unlabelled = max((at for at in places if labels[at] == _NO_LOSS), default=-1)
    prompt = [ids[at] for at in places if at <= last_unlabelled]
    return prompt, [ids[at] for at in places if at > last_unlabelled]


def _is_named_ids(column: Column) -> bool:
    return fold_name(column.names[0]).endswith(_IDS)


def _prefix(column: Column) -> str:
    """Returns what the names of a column's mask and labels begin with, such as "chosen_"."""
    return fold_name(column.names[0]).removesuffix(_IDS) if _is_named_ids(column) else ""


def _as_ids(column: Column, cell: Any) -> Any:
    """Parses the ids that a table spells under a name for ids, and refuses any other string."""
    if not _is_named_ids(column) or cell == "":
        return cell
    ids = _parse_numbers(cell)
    if isinstance(ids, str):
        cause = "was shortened when it was printed" if "..." in ids else "is no list of token ids"
        raise InputError(f"{ids!r:.40} {cause}: save the ids as JSON Lines or Parquet")
    return ids


def _unpadded(column: Column, ids: list[int], fields: Fields) -> list[int]:
    """Returns the indices of the ids that their attention mask keeps."""
    name = _prefix(column) + _MASK
    mask = _parse_numbers(fields.get(name))
    is_as_long = isinstance(mask, list) and len(mask) == len(ids)
    # Beside a column of another name, a mask of another length belongs to another column.
    if mask is None or not (is_as_long or _is_named_ids(column)):
        return list(range(len(ids)))
    if not is_as_long or not all(kept in (0, 1) for kept in mask) or not any(mask):
        raise InputError(f"{name} must have a 0 or a 1 for each of the {len(ids):,} ids, and a 1")
    return [index for index, kept in enumerate(mask) if kept]


def _parse_numbers(cell: Any) -> Any:
    """Reads a list of numbers as JSON spells it, or as NumPy does, without commas."""
    if isinstance(cell, str) and _LIST_OF_NUMBERS.fullmatch(cell):
        return [int(number) for number in re.findall(r"-?\d+", cell)]
    return cell
