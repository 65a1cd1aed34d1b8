"""Keeping a released name working after its field has been renamed."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

_Class = TypeVar("_Class")


def formerly(**names: str) -> Callable[[_Class], _Class]:
    """A dataclass takes and shows each field also by its old name, given as NEW="OLD".

    Files hold the old names, and find them in the class's `former_names`.
    """

    def decorate(cls: Any) -> Any:
        init, signature = cls.__init__, inspect.signature(cls.__init__)

        @functools.wraps(init)
        def accepting(self: object, *values: Any, **fields: Any) -> None:
            # `dataclasses.replace` also passes the field as it was, so the old name wins.
            renamed = {new: fields.pop(old) for new, old in names.items() if old in fields}
            init(self, *values, **fields | renamed)

        shown = list(signature.parameters.values())
        for new, old in names.items():
            setattr(cls, old, _reading(new))
            shown.append(signature.parameters[new].replace(name=old, kind=shown[0].KEYWORD_ONLY))
        cls.__init__, cls.former_names = accepting, names
        cls.__init__.__signature__ = signature.replace(parameters=shown)
        return cls

    return decorate


def _reading(field: str) -> property:
    return property(lambda self: getattr(self, field), doc=f"The former name of `{field}`.")
