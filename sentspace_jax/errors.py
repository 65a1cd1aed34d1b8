"""The errors that the library raises for bad input, and the checks that many modules share.

Each `check_` function takes the `name` by which its message refers to the value.
"""

import contextlib
import math
import numbers
from collections.abc import Collection, Iterator


class InputError(ValueError):
    """The error raised when a file, a text or a setting cannot be used.

    It is a `ValueError`. Its message is one line, which names the cause.
    """


class MissingExtraError(ModuleNotFoundError):
    """The error raised when an optional package is missing. Its message says how to install it."""


def check_integer(name: str, value: object, least: int, most: int | None = None) -> None:
    """Refuses anything but a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise InputError(f"{name} must be at least {least}, not {value}")
    if most is not None and int(value) > most:
        raise InputError(f"{name} must be at most {most}, not {value}")


def check_not_negative(name: str, value: object) -> None:
    """Refuses anything but a finite number from 0 up."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) < math.inf):
        raise InputError(f"{name} must be 0 or a positive number, not {value!r}")


def check_seed(name: str, value: object) -> None:
    """Refuses a seed that NumPy's `RandomState` does not take."""
    check_integer(name, value, 0, 2**32 - 1)


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuses a value that is not among `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


@contextlib.contextmanager
def needs_extra(extra: str, purpose: str = "this") -> Iterator[None]:
    """Wraps imports of optional packages, so that a missing package's error says how to get it.

    Args:
        extra: The name of the extra that installs the packages.
        purpose: What needs them, as the subject of the message.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}: pip install 'sentspace-jax[{extra}]'",
            name=error.name,
        ) from error


@contextlib.contextmanager
def refusing_damage(file: object) -> Iterator[None]:
    """Turns the errors of a library that reads a user's file into an `InputError` that names it.

    Such libraries raise errors of many types for a damaged file, so nearly every type is caught.
    """
    try:
        yield
    except (InputError, MissingExtraError, MemoryError):
        raise
    except UnicodeError as error:
        raise InputError(f"{file} is damaged, or needs another --encoding: {error}") from error
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"cannot read {file}: {error.strerror}") from error
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{file} is damaged ({cause}): save or fetch it again") from error
