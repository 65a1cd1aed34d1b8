"""The precision of matrix products."""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# JAX's own "bfloat16" means TF32 on a GPU and float32 on a CPU, so the algorithm is named.
PRECISIONS = {"highest": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}


def matmul_precision(name: str) -> contextlib.AbstractContextManager[None]:
    """Products traced in this block round their inputs to that format, and add in float32."""
    return jax.default_matmul_precision(PRECISIONS[name])


def full_precision(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Asks for true float32 products, so that accelerators judge a vector as a CPU does."""

    @functools.wraps(function)
    def wrapped(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        with matmul_precision("highest"):
            return function(*arguments, **options)

    return wrapped
