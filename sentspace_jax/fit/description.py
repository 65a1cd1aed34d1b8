"""The settings of an objective or a solver as JSON values, for a `RecipeRecord`.

A part's settings are its fields. An optax optimiser has none, as it is a pair of functions, so a
function is described by its name and the values that it closes over, such as a learning rate.
Settings cannot show that a user has edited the code of a part of their own. Such a part is
therefore also run on a small fixed input, and its results are recorded as its `probe`.
"""

import dataclasses
import functools
import hashlib
import inspect
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, PyTree
from sentspace_jax.fit.objectives import Likelihood, Margin
from sentspace_jax.fit.solvers.conjugate_gradient import ConjugateGradient
from sentspace_jax.fit.solvers.optax_adapter import Adam
from sentspace_jax.fit.solvers.polyak import Polyak, SpaceDilation
from sentspace_jax.jax_utils.classes import jit_by_class

_OWN_PARTS = Likelihood, Margin, Polyak, SpaceDilation, Adam, ConjugateGradient
_LIBRARIES = "jax", "optax", "flax", "numpy"
_LONGEST_LIST = 16  # a larger array is recorded by its digest
_DEEPEST = 16  # a function may close over itself
_PROBE_SIZE, _PROBE_STEPS = 8, 3


def describe_part(role: str, part: PyTree, dim: int | None = None) -> dict[str, Any]:
    """The settings of a recipe's part.

    Args:
      role: "objective" or "solver".
      part: the objective or the solver.
      dim: the size of the vectors, for a solver that holds a value for each coordinate.
    """
    settings = {name: _describe(value, 0) for name, value in _fields(part).items()}
    if type(part) not in _OWN_PARTS:
        settings["probe"] = _probe(role, part, dim or _PROBE_SIZE)
    return settings


def _describe(value: Any, depth: int) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        # Anything longer than a word may be a path or a secret, and vector files are passed on.
        return value if value.isidentifier() else _digest(value.encode(errors="replace"))
    if isinstance(value, numbers.Real | np.generic | np.ndarray | jax.Array):
        return _describe_numbers(value)
    if depth > _DEEPEST or isinstance(value, type) or inspect.ismodule(value):
        return _name(value)
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [_describe(one, depth + 1) for one in value]
    if isinstance(value, Mapping):
        return {str(key): _describe(one, depth + 1) for key, one in value.items()}
    fields = {name: _describe(one, depth + 1) for name, one in _fields(value).items()}
    return {"name": _name(value), "settings": fields} if fields else _name(value)


def _describe_numbers(value: Any) -> Any:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biu":
        array = array.astype(np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array
    if array.dtype.kind not in "biuf" or array.size > _LONGEST_LIST:
        return _digest(str(array.tolist()).encode() if array.dtype == object else array.tobytes())
    # NaN would not equal itself when the record is read again.
    return array.tolist() if np.isfinite(array).all() else str(array.tolist())


def _fields(value: Any) -> dict[str, Any]:
    """The named values that an object or a function holds."""
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if inspect.isfunction(value):
        return _closed_over(value)
    if not jax.tree_util.all_leaves([value]):
        structure: Any = jax.tree.structure(value)
        return {"leaves": jax.tree.leaves(value), "static": structure.node_data()[1]}
    attributes = getattr(value, "__dict__", {})
    return {name: one for name, one in attributes.items() if isinstance(one, numbers.Real)}


def _closed_over(function: Callable[..., Any]) -> dict[str, Any]:
    variables = inspect.getclosurevars(function)
    found = dict(variables.nonlocals)
    if (function.__module__ or "").partition(".")[0] not in _LIBRARIES:
        # A user's own schedule may have its numbers in its body, or among a notebook's globals.
        named = variables.globals.items()
        found |= {name: one for name, one in named if isinstance(one, numbers.Real)}
        constants = (*function.__code__.co_consts, *(function.__defaults__ or ()))
        found["constants"] = [one for one in constants if isinstance(one, numbers.Real)]
    return found


def _name(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    return name.replace(".<locals>", "") if isinstance(name, str) else type(value).__name__


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()[:12]}"


def _probe(role: str, part: PyTree, dim: int) -> list[str] | None:
    """The part's results on a fixed input, to three digits, so that machines agree on them."""
    try:
        with jax.default_matmul_precision("highest"):
            results = _losses(part) if role == "objective" else _step_lengths(part, dim)
    except Exception:  # a user's part may refuse this input in any way; a fit shows its faults
        return None
    return [f"{one:.3g}" if math.isfinite(one) else "nan" for one in np.ravel(results).tolist()]


@jit_by_class
def _losses(objective: PyTree) -> Array:
    """The losses of targets that range from far behind their rivals to far ahead of them."""
    targets = jnp.linspace(-6.0, 6.0, _PROBE_SIZE)
    rivals = jnp.linspace(-2.0, 1.0, _PROBE_SIZE)
    return objective(targets, jnp.tile(rivals, (_PROBE_SIZE, 1)))


@functools.partial(jit_by_class, static_argnames="dim")
def _step_lengths(solver: PyTree, dim: int) -> Array:
    """How far the solver is from its start after each of a few steps along fixed gradients."""

    def step(state: PyTree, number: Array) -> tuple[PyTree, Array]:
        gradient = jnp.cos(number * jnp.arange(dim, dtype=jnp.float32) / dim)
        state = solver.step(state, 10.0 / number, gradient)
        return state, jnp.linalg.norm(state.point)

    numbers = jnp.arange(1, _PROBE_STEPS + 1, dtype=jnp.float32)
    return jax.lax.scan(step, solver.init(jnp.zeros(dim, jnp.float32)), numbers)[1]
