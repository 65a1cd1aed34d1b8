"""Choosing the type in which weights are held, and refusing those that cannot be."""

import math
from collections.abc import Mapping
from typing import Any

import jax

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils import devices
from sentspace_jax.jax_utils.devices import chosen_devices
from sentspace_jax.models.transformer.weights import shapes_in

_WORKING_ROOM = 1.5  # times the weights


def choose_dtype(name: str, abstract: PyTree, in_bfloat16: bool, plan: Mapping[str, Any]) -> str:
    """The plan's `weight_dtype`, or else the best that fits, for weights of these shapes.

    Those stored `in_bfloat16` stay so on an accelerator. A CPU has to widen them for each product,
    so there they do only if float32 does not fit.
    """
    used = chosen_devices(plan)
    if "weight_dtype" in plan:
        choices = [plan["weight_dtype"]]
    elif not in_bfloat16:
        choices = ["float32"]
    elif plan.get("platform", used[0].platform) == "cpu":
        choices = ["float32", "bfloat16"]
    else:
        choices = ["bfloat16"]
    sharding = jax.tree.leaves(abstract)[0].sharding
    free = devices.free_memory(list(sharding.mesh.devices.flat) if sharding else used[:1])
    limit = min(free, plan.get("memory", math.inf))
    for dtype in choices:
        if (needed := _WORKING_ROOM * bytes_per_device(shapes_in(dtype, abstract))) <= limit:
            return dtype
    ways = {
        "--plan weight_dtype=bfloat16": in_bfloat16 and dtype == "float32",
        "a copy saved in bfloat16": not in_bfloat16 and dtype == "float32",
        "--plan shard_weights=true": not sharding and len(used) > 1 and used[0].platform != "cpu",
        "a smaller model": True,
    }
    holder = "the plan's memory allows" if limit < free else f"this {used[0].platform.upper()} has"
    raise InputError(
        f"{name} does not fit in memory: in {dtype} it needs about {_size(needed)}"
        f"{' a device' if sharding else ''}, and {holder} {_size(limit)} for it; use "
        f"{', '.join(way for way, helps in ways.items() if helps)} or more memory"
    )


def bytes_per_device(abstract: PyTree) -> int:
    """What one device will hold of these weights."""
    return sum(
        leaf.dtype.itemsize
        * math.prod(leaf.sharding.shard_shape(leaf.shape) if leaf.sharding else leaf.shape)
        for leaf in jax.tree.leaves(abstract)
    )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"
