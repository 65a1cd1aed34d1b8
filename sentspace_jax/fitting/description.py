"""Objectives and solvers as plain JSON values, by which saved work knows its recipe."""

import contextlib
import dataclasses
import hashlib
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.runtime.aliases import is_unused

_PROBE_SIZE = 8


def describe_part(role: str, part: PyTree, dim: int | None = None) -> dict[str, Any]:
    """The class's name and every leaf, under the `role` "objective" or "solver".

    Static fields that are plain values go under ROLE.static.NAME. Any other static content, such
    as a function or an optax optimiser, is known by the program that it makes. One that
    holds a value for each coordinate makes that only at its own `dim`.
    """
    description: dict[str, Any] = {role: type(part).__name__}
    for path, leaf in jax.tree.leaves_with_path(part):
        description[role + jax.tree_util.keystr(path)] = np.asarray(leaf).tolist()
    fields = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    for field in fields:
        if is_unused(field, getattr(part, field.name)):
            del description[f"{role}.{field.name}"]
    static = {
        field.name: getattr(part, field.name)
        for field in fields
        if field.metadata.get("static") or not field.metadata.get("pytree_node", True)
    }
    plain = {name: value for name, value in static.items() if _is_plain(value)}
    description |= {f"{role}.static.{name}": value for name, value in plain.items()}
    if _hides_more(jax.tree.structure(part), len(plain)):
        description[f"{role}.static"] = f"sha256:{_digest(role, part, dim)[:12]}"
    return description


def _is_plain(value: object) -> bool:
    return value is None or type(value) in (bool, int, float, str)


def _hides_more(structure: Any, described: int = 0) -> bool:
    """Whether a tree holds static values beyond the `described` ones of its root."""
    kind, static = structure.node_data() or (None, None)
    if kind is dict or isinstance(static, type):  # the leaves' paths show keys and field names
        static = None
    count = len(static) if isinstance(static, tuple) else int(static is not None)
    return count > described or any(map(_hides_more, structure.children()))


def _digest(role: str, part: PyTree, dim: int | None) -> str:
    def program(part: PyTree, row: jax.Array) -> PyTree:
        if role == "objective":
            return part(row, jnp.outer(row, row))
        return part.step(part.init(row), row[0], row)

    text = re.sub(r" at 0x\w+", "", str(jax.tree.structure(part)))
    for size in filter(None, (_PROBE_SIZE, dim)):
        # A user's part may refuse a size in any way. Its own faults show when it is fitted with.
        with contextlib.suppress(Exception), jax.default_matmul_precision("highest"):
            traced = jax.jit(program).trace(part, np.ones(size, np.float32))
            text = traced.lower(lowering_platforms=("cpu",)).as_text()
            break
    return hashlib.sha256(text.encode()).hexdigest()
