"""Sets the precision of matrix products."""

import contextlib
from collections.abc import Iterator

import jax

# JAX's name for each precision of a plan. Its own "bfloat16" means TF32 on a GPU and float32 on a
# CPU, so that entry names the exact algorithm instead.
PRECISIONS = {"highest": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}


def supported_precision(name: str, platform: str) -> str:
    """Returns the precision to ask for on a platform, given the name of the one that is wanted.

    A CPU cannot compile a product of one row in bfloat16. It is given "tensorfloat32" instead,
    which it ignores.
    """
    return "tensorfloat32" if (name, platform) == ("bfloat16", "cpu") else name


@contextlib.contextmanager
def matmul_precision(name: str) -> Iterator[None]:
    """Sets the precision of the matrix products that are traced inside a `with` block.

    The products round their inputs to the format `name`, a key of `PRECISIONS`, and add in float32.
    """
    with jax.default_matmul_precision(PRECISIONS[name]):
        yield


full_precision = matmul_precision("highest")
"""A decorator that asks for true float32, so that accelerators judge a vector as a CPU does."""
