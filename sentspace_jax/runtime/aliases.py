"""Changing a released dataclass: a better name for a field, or a new field."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class")


def stored_as(**names: str) -> Callable[[_Class], _Class]:
    """A dataclass takes and shows a field by a new name too, given as NEW="STORED".

    The stored name cannot change: files hold pytree paths, and users' subclasses declare fields.
    """

    def decorate(cls: Any) -> Any:
        init = cls.__init__

        @functools.wraps(init)
        def accepting(self: object, *values: Any, **fields: Any) -> None:
            # `dataclasses.replace` also passes the stored field as it was, so the new name wins.
            renamed = {stored: fields.pop(new) for new, stored in names.items() if new in fields}
            init(self, *values, **fields | renamed)

        cls.__init__ = accepting
        for new, stored in names.items():
            setattr(cls, new, _reading(stored))
        return cls

    return decorate


def added_field(default: float) -> Any:
    """A new field whose default changes nothing. Saved work then does not record it."""
    return dataclasses.field(default=default, metadata={"added": True})


def is_unused(field: dataclasses.Field[Any], value: object) -> bool:
    """Whether this is an `added_field` at its default."""
    return "added" in field.metadata and bool(value == field.default)


def _reading(field: str) -> property:
    return property(lambda self: getattr(self, field))
