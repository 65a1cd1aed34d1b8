"""The one error that bad input raises, and the checks that many modules share."""

import contextlib
import math
import numbers
from collections.abc import Collection, Iterator


class InputError(ValueError):
    """A file, text or setting cannot be used. The message is one line and names the cause."""


class MissingExtraError(ModuleNotFoundError):
    """An optional package is not installed. The message says how to install it."""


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
    """Wraps imports of optional packages, to say how a missing one is installed."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}: pip install 'sentspace-jax[{extra}]'",
            name=error.name,
        ) from error


@contextlib.contextmanager
def refusing_damage(file: object) -> Iterator[None]:
    """Wraps a library that reads a user's file. Each has errors of its own, and of many kinds."""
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
