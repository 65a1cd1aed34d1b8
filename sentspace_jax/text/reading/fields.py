"""The further values of a record, of which a reader may need some or none."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.columns import Column, Record, Unreadable


class Fields(collections.UserDict[str, Any]):
    """The values of a record by their keys, without those that are null or empty.

    A value that is `Unreadable` is refused only when it is asked for.
    """

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, Unreadable):
            raise InputError(value.fault)
        return value


def spare_columns(*names: str) -> list[Column]:
    """Returns a column for each name, which a file need not have, and which may go unread."""
    return [Column((name,), required=False, is_spare=True) for name in dict.fromkeys(names)]


def fields_of(keys: Sequence[str], cells: Sequence[object]) -> Fields:
    """Returns the cells that are not empty, by their keys."""
    pairs = zip(keys, cells, strict=False)  # a format without columns has only one cell
    return Fields({key: cell for key, cell in pairs if cell not in (None, "")})


def up_to_a_fault(records: Iterable[Record]) -> list[Record]:
    """Lists a file's records, so that all their keys are known. A malformed one ends the list."""
    listed = []
    for record in records:
        listed.append(record)
        if record.fault:
            break
    return listed
