"""Converts a pytree of shapes to and from JSON, so that the cache can hold a result's structure."""

import dataclasses
import importlib
import json
from typing import Any

import jax
import jax.numpy as jnp

from sentspace_jax.base import PyTree
from sentspace_jax.jax_utils.classes import are_own


def shapes_of(tree: PyTree) -> PyTree:
    """Replaces each array of a pytree with its shape and dtype."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)


def shapes_to_json(shapes: PyTree) -> bytes:
    """Writes a pytree of `jax.ShapeDtypeStruct`s as one line of JSON.

    Raises:
        ValueError: If `shapes_from_json` could not build the tree again, as with a user's class.
    """
    return json.dumps(_describe(shapes)).encode()


def shapes_from_json(content: bytes) -> PyTree:
    """Builds the pytree that `shapes_to_json` wrote."""
    return _build(json.loads(content))


def _describe(node: Any) -> Any:
    """Turns a node into JSON values. The only classes that it accepts are this library's own."""
    kind = type(node)
    if node is None or kind in (bool, int, float, str):  # a static field, or an empty subtree
        return node
    if kind is jax.ShapeDtypeStruct and not jnp.issubdtype(node.dtype, jax.dtypes.extended):
        return {"shape": node.shape, "dtype": node.dtype.name}
    if kind in (list, tuple):
        return {kind.__name__: [_describe(item) for item in node]}
    if kind is dict and all(type(key) is str for key in node):
        return {"dict": _describe_each(node)}
    name = [kind.__module__, kind.__qualname__]
    if are_own([kind]) and _find_class(*name) is kind:
        if dataclasses.is_dataclass(node):
            fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
            return {"class": name, "fields": _describe_each(fields)}
        if hasattr(node, "_asdict"):
            return {"class": name, "fields": _describe_each(node._asdict())}
    raise ValueError(f"a {kind.__name__} cannot be written as JSON")


def _describe_each(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _describe(value) for name, value in fields.items()}


def _build(described: Any) -> Any:
    """Turns the JSON values from `_describe` back into a node."""
    match described:
        case {"shape": shape, "dtype": dtype}:
            return jax.ShapeDtypeStruct(tuple(shape), jnp.dtype(dtype))
        case {"list": items}:
            return [_build(item) for item in items]
        case {"tuple": items}:
            return tuple(_build(item) for item in items)
        case {"dict": fields}:
            return _build_each(fields)
        case {"class": name, "fields": fields}:
            return _find_class(*name)(**_build_each(fields))
    return described


def _build_each(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _build(value) for name, value in fields.items()}


def _find_class(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name, None)
