"""Trades the time that XLA spends compiling against the speed of the compiled code."""

import functools
from os import environ
from typing import Any

import jax

NO_EFFORT, LIGHT_EFFORT, FULL_EFFORT = range(3)
"""The levels of effort for a CPU's compiler. A lower level compiles sooner, into slower code."""

# By default XLA compiles and times many Triton kernels for each matrix product. With cuBLAS's usual
# kernels instead, compiling is several times as quick and the code is only a little slower.
_GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}


@functools.cache
def compiler_options(backend: str, effort: int) -> dict[str, Any] | None:
    """Returns the `compiler_options` of `jax.jit` for a level of effort.

    Args:
        backend: The platform to compile for, such as "cpu" or "gpu".
        effort: `NO_EFFORT`, `LIGHT_EFFORT` or `FULL_EFFORT`. It matters only on a CPU.

    Returns:
        The options, or None to leave XLA's settings alone. They are left alone on a TPU, and on a
        CPU at full effort. What the user has set in XLA_FLAGS is never overridden.
    """
    flags = environ.get("XLA_FLAGS", "")
    if backend == "gpu":
        return {name: value for name, value in _GPU_OPTIONS.items() if name not in flags} or None
    if backend != "cpu" or effort == FULL_EFFORT or "xla_backend_optimization_level" in flags:
        return None
    level = {"xla_backend_optimization_level": effort}
    older_emitters = level | {"xla_cpu_use_fusion_emitters": False}  # they compile sooner
    try:
        jax.jit(lambda: None, compiler_options=older_emitters).lower().compile()
    except jax.errors.JaxRuntimeError:  # JAX 0.12 no longer has them
        return level
    return older_emitters
