"""The precision of matrix products."""

import contextlib
from collections.abc import Iterator

import jax

# JAX's own "bfloat16" means TF32 on a GPU and float32 on a CPU, so the algorithm is named.
PRECISIONS = {"highest": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}


def supported_precision(name: str, platform: str) -> str:
    """A CPU cannot compile one row's products in bfloat16, so it gets a format that it ignores."""
    return "tensorfloat32" if (name, platform) == ("bfloat16", "cpu") else name


@contextlib.contextmanager
def matmul_precision(name: str) -> Iterator[None]:
    """Products traced in this block round their inputs to that format, and add in float32."""
    with jax.default_matmul_precision(PRECISIONS[name]):
        yield


full_precision = matmul_precision("highest")
"""A decorator that asks for true float32, so that accelerators judge a vector as a CPU does."""
