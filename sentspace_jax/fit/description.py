"""Describes an objective, a solver or a penalty in JSON values, for a `RecipeRecord`.

A resumed job compares these descriptions to learn whether its objective or solver has changed.
Objectives and solvers are called parts here.

A part's settings are its fields. An optax optimiser has no settings of that kind, because it is a
pair of functions. So a function is described by its name and the values that it closes over, such
as a learning rate. Settings cannot show that a user has edited the code of their own part. Such a
part is therefore also run on a small fixed input, and its results are recorded as its `probe`.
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
from sentspace_jax.fit.penalty import Penalty, PenaltyFunction
from sentspace_jax.fit.solvers.conjugate_gradient import ConjugateGradient
from sentspace_jax.fit.solvers.optax_adapter import Adam
from sentspace_jax.fit.solvers.polyak import LimitedMemoryDilation, Polyak, SpaceDilation
from sentspace_jax.jax_utils.classes import jit_by_class

_OWN_PARTS = (
    Likelihood,
    Margin,
    Polyak,
    SpaceDilation,
    LimitedMemoryDilation,
    Adam,
    ConjugateGradient,
)
_LIBRARIES = "jax", "optax", "flax", "numpy"
_LONGEST_LIST = 16  # A larger array is recorded by its digest.
_DEEPEST = 16  # The nesting needs a bound, because a function may close over itself.
_PROBE_SIZE = 8
_PROBE_STEPS = 3


def describe_part(role: str, part: PyTree, dim: int | None = None) -> dict[str, Any]:
    """Describes a recipe's objective or solver.

    Args:
        role: "objective" or "solver".
        part: The objective or the solver.
        dim: The size of the vectors, for a solver that holds a value for each coordinate.

    Returns:
        The part's settings by name, as JSON values. Unless the part is of one of the library's own
        classes, they include its `probe`.
    """
    settings = {name: _describe(value, 0) for name, value in _fields(part).items()}
    if type(part) not in _OWN_PARTS:
        settings["probe"] = _probe(role, part, dim or _PROBE_SIZE)
    return settings


def describe_penalty(function: PenaltyFunction, dim: int | None = None) -> str:
    """Describes a penalty by its name, and a digest of what it computes on vectors [dim]."""
    return f"{_name(function)} {Penalty.of(function, dim or _PROBE_SIZE).digest()}"


def _describe(value: Any, depth: int) -> Any:
    """Returns a JSON value for any Python value, which lies `depth` levels inside a part."""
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
        return [_describe(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _describe(item, depth + 1) for key, item in value.items()}
    fields = {name: _describe(field, depth + 1) for name, field in _fields(value).items()}
    return {"name": _name(value), "settings": fields} if fields else _name(value)


def _describe_numbers(value: Any) -> Any:
    """Returns a number or a small array as it is, and any other array as a digest."""
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    if jnp.issubdtype(array.dtype, jnp.floating):  # This includes bfloat16, unlike NumPy's test.
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf" or array.size > _LONGEST_LIST:
        return _digest(str(array.tolist()).encode() if array.dtype == object else array.tobytes())
    # NaN would not equal itself when the record is read again.
    return array.tolist() if np.isfinite(array).all() else str(array.tolist())


def _fields(value: Any) -> dict[str, Any]:
    """Returns the named values that an object or a function holds."""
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
    return {name: held for name, held in attributes.items() if isinstance(held, numbers.Real)}


def _closed_over(function: Callable[..., Any]) -> dict[str, Any]:
    """Returns the values that a function closes over, and the numbers in a user's own code."""
    variables = inspect.getclosurevars(function)
    found = dict(variables.nonlocals)
    if (function.__module__ or "").partition(".")[0] not in _LIBRARIES:
        # A user's own schedule may have its numbers in its body, or among a notebook's globals.
        named = variables.globals.items()
        found |= {name: value for name, value in named if isinstance(value, numbers.Real)}
        constants = (*function.__code__.co_consts, *(function.__defaults__ or ()))
        found["constants"] = [value for value in constants if isinstance(value, numbers.Real)]
    return found


def _name(value: Any) -> str:
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
    return name.replace(".<locals>", "") if isinstance(name, str) else type(value).__name__


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()[:12]}"


def _probe(role: str, part: PyTree, dim: int) -> list[str] | None:
    """Runs a part on a fixed input, and returns its results, or None if the part fails on it.

    The results are rounded to three digits, so that different machines agree on them.
    """
    try:
        with jax.default_matmul_precision("highest"):
            results = _losses(part) if role == "objective" else _step_lengths(part, dim)
    except Exception:  # A user's part may refuse this input in any way. A fit shows its faults.
        return None
    values = np.ravel(results).tolist()
    return [f"{value:.3g}" if math.isfinite(value) else "nan" for value in values]


@jit_by_class
def _losses(objective: PyTree) -> Array:
    """Computes the losses of targets that range from far behind their rivals to far ahead."""
    targets = jnp.linspace(-6.0, 6.0, _PROBE_SIZE)
    rivals = jnp.linspace(-2.0, 1.0, _PROBE_SIZE)
    return objective(targets, jnp.tile(rivals, (_PROBE_SIZE, 1)))


@functools.partial(jit_by_class, static_argnames="dim")
def _step_lengths(solver: PyTree, dim: int) -> Array:
    """Measures how far a solver is from its start after each step along some fixed gradients."""

    def step(state: PyTree, number: Array) -> tuple[PyTree, Array]:
        gradient = jnp.cos(number * jnp.arange(dim, dtype=jnp.float32) / dim)
        state = solver.step(state, 10.0 / number, gradient)
        return state, jnp.linalg.norm(state.point)

    numbers = jnp.arange(1, _PROBE_STEPS + 1, dtype=jnp.float32)
    return jax.lax.scan(step, solver.init(jnp.zeros(dim, jnp.float32)), numbers)[1]
