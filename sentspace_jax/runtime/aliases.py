"""Giving a released field a better name."""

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


def _reading(field: str) -> property:
    return property(lambda self: getattr(self, field))
