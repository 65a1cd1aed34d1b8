"""Trades the time that XLA spends compiling against the speed of the compiled code."""

import functools
from os import environ
from typing import Any

import jax

NO_EFFORT, LIGHT_EFFORT, FULL_EFFORT = range(3)
"""The levels of effort for a CPU's compiler. A lower level compiles sooner, into slower code."""


@functools.cache
def compiler_options(backend: str, effort: int) -> dict[str, Any] | None:
    """Returns the `compiler_options` of `jax.jit` for a level of effort.

    Args:
        backend: The platform to compile for, such as "cpu".
        effort: `NO_EFFORT`, `LIGHT_EFFORT` or `FULL_EFFORT`.

    Returns:
        The options, or None to leave XLA's settings alone. They are left alone on an accelerator,
        at full effort, and whenever the user has set an optimisation level in XLA_FLAGS.
    """
    chosen = "xla_backend_optimization_level" in environ.get("XLA_FLAGS", "")
    if backend != "cpu" or effort == FULL_EFFORT or chosen:
        return None
    level = {"xla_backend_optimization_level": effort}
    older_emitters = level | {"xla_cpu_use_fusion_emitters": False}  # they compile sooner
    try:
        jax.jit(lambda: None, compiler_options=older_emitters).lower().compile()
    except jax.errors.JaxRuntimeError:  # JAX 0.12 no longer has them
        return level
    return older_emitters
