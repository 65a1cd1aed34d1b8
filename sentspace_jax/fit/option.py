"""How an option of a recipe is declared: what it means, which values it takes, and its flag.

`recipe.py` holds the declarations. The command builds its `--help` from them, so this module
imports JAX and NumPy only when it checks a value.
"""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError, check_integer, check_not_negative


class Values(NamedTuple):
    """The values that an option takes.

    Attributes:
        type: What a value becomes when it is read from text: `int`, `float`, `bool` or `str`.
        check: A function of the option's name and a value, which raises `InputError` for a value
            that is not allowed.
    """

    type: type
    check: Callable[[str, Any], None]


class Option(NamedTuple):
    """The declaration of one option.

    Attributes:
        meaning: Whole sentences, which serve as both the documentation and the flag's help.
        values: The values that the option takes.
        flag: The command's flag and any placeholder for its value, as in "--beam N". It is None
            if the command has no flag for the option.
    """

    meaning: str
    values: Values
    flag: str | None = None


def option(
    meaning: str, values: Values, *, default: Any = dataclasses.MISSING, flag: str | None = None
) -> Any:
    """Makes a dataclass field that holds an `Option`.

    A field without a `default` is required. A field whose default is None also takes None.
    """
    return dataclasses.field(default=default, metadata={"option": Option(meaning, values, flag)})


def options_of(cls: type) -> dict[str, Option]:
    """Returns the declaration of each field of a dataclass, by the field's name."""
    return {field.name: field.metadata["option"] for field in dataclasses.fields(cls)}


def check_options(instance: Any) -> None:
    """Checks each field of a dataclass instance against its own declaration."""
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        is_left_out = value is None and field.default is None
        if not is_left_out:
            field.metadata["option"].values.check(field.name, value)


def integers(least: int, most: int | None = None) -> Values:
    """Returns the whole numbers from `least` to `most`, both included."""
    return Values(int, functools.partial(check_integer, least=least, most=most))


def parts_with(method: str) -> Values:
    """Returns the pytrees that have this method. As text, such a part is given by its name."""

    def check(name: str, part: Any) -> None:
        import jax

        # A plain function or a class is a callable leaf, which cannot be an argument under `jit`.
        has_callable_leaf = any(callable(leaf) for leaf in jax.tree.leaves(part))
        if not hasattr(part, method) or has_callable_leaf:
            wanted = f"a name or an instance of a pytree with {method}"
            raise InputError(f"{name} must be {wanted}, not {part!r}")

    return Values(str, check)


def _check_boolean(name: str, value: Any) -> None:
    import numpy as np

    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}")


def _check_finite(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise InputError(f"{name} must be a finite number, not {value}")


def _check_function(name: str, value: Any) -> None:
    if not callable(value):
        raise InputError(f"{name} must be a Python function of z, not {value!r:.60}")


def _check_positive(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a positive number, not {value}")


def _check_share(name: str, value: Any) -> None:
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < 1):
        raise InputError(f"{name} must be at least 0 and below 1, not {value!r}")


BOOLEAN = Values(bool, _check_boolean)
FINITE = Values(float, _check_finite)
FUNCTION = Values(str, _check_function)
NOT_NEGATIVE = Values(float, check_not_negative)
POSITIVE = Values(float, _check_positive)
SHARE = Values(float, _check_share)
