"""Sets the precision of matrix products."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax

# JAX's name for each precision of a plan. Its own "bfloat16" means TF32 on a GPU and float32 on a
# CPU, so that entry names the exact algorithm instead.
PRECISIONS = {"highest": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "BF16_BF16_F32"}
# The first compute capability of NVIDIA's that multiplies in bfloat16.
_AMPERE = 8


def supported_precision(name: str, device: Any) -> str:
    """Returns the precision to ask for on a device, given the name of the one that is wanted.

    A CPU cannot compile a product of one row in bfloat16, and an NVIDIA GPU from before Ampere,
    such as a T4, cannot compile any. They are given "tensorfloat32" instead, which they ignore.
    """
    capability = str(getattr(device, "compute_capability", "")).partition(".")[0]
    is_old_gpu = capability.isdigit() and int(capability) < _AMPERE
    lacks_bfloat16 = device.platform == "cpu" or is_old_gpu
    return "tensorfloat32" if name == "bfloat16" and lacks_bfloat16 else name


@contextlib.contextmanager
def matmul_precision(name: str) -> Iterator[None]:
    """Sets the precision of the matrix products that are traced inside a `with` block.

    The products round their inputs to the format `name`, a key of `PRECISIONS`, and add in float32.
    """
    with jax.default_matmul_precision(PRECISIONS[name]):
        yield


full_precision = matmul_precision("highest")
"""A decorator that asks for true float32, so that accelerators judge a vector as a CPU does."""
