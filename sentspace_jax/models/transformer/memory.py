"""Chooses the type in which a transformer's weights are held, or refuses a model too large."""

import math
from collections.abc import Mapping
from typing import Any

import jax

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils import devices
from sentspace_jax.jax_utils.devices import chosen_devices
from sentspace_jax.models.transformer.weights import shapes_in
from sentspace_jax.text.display import in_bytes

# A CPU widens bfloat16 weights only if it has this many times their size, with room for batches.
_COMFORTABLE_ROOM = 1.5


def choose_dtype(name: str, abstract: PyTree, in_bfloat16: bool, plan: Mapping[str, Any]) -> str:
    """Chooses between "float32" and "bfloat16" for a transformer's matrices.

    A `weight_dtype` in the plan is always followed. Otherwise, matrices that are stored in bfloat16
    stay in that type on an accelerator. A CPU would have to convert them for every product, so
    there they stay in bfloat16 only if float32 does not fit. All other matrices are held in
    float32.

    Args:
        name: The model's name, for the error message.
        abstract: The shapes of the network's weights, with any shardings.
        in_bfloat16: Whether the checkpoint stores all its matrices in bfloat16.
        plan: The settings of a `Plan` that the user gave.

    Raises:
        InputError: If the weights do not fit in memory in any allowed type.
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
    if _COMFORTABLE_ROOM * bytes_per_device(shapes_in(choices[0], abstract)) <= limit:
        return choices[0]
    dtype = choices[-1]
    shapes = shapes_in(dtype, abstract)
    # Loading holds one stack of matrices twice. Afterwards that room serves a small batch.
    spare = max(bytes_per_device(leaf) for leaf in jax.tree.leaves(shapes))
    needed = bytes_per_device(shapes) + spare
    if needed <= limit:
        return dtype

    # Nothing fits. The message lists each remedy that applies to this model and this machine.
    ways = {
        "--plan weight_dtype=bfloat16": in_bfloat16 and dtype == "float32",
        "a copy saved in bfloat16": not in_bfloat16 and dtype == "float32",
        "--plan shard_weights=true": not sharding and len(used) > 1 and used[0].platform != "cpu",
        "a smaller model": True,
    } | dict.fromkeys(devices.ways_to_more_memory(used[0].platform), limit == free)
    holder = "the plan's memory allows" if limit < free else f"this {used[0].platform.upper()} has"
    raise InputError(
        f"{name} does not fit in memory: in {dtype} it needs about {in_bytes(needed)}"
        f"{' a device' if sharding else ''}, and {holder} {in_bytes(limit)} for it; use "
        f"{', '.join(way for way, helps in ways.items() if helps)} or more memory"
    )


def bytes_per_device(abstract: PyTree) -> int:
    """Returns the bytes that one device will hold of weights with these shapes and shardings."""
    return sum(
        leaf.dtype.itemsize
        * math.prod(leaf.sharding.shard_shape(leaf.shape) if leaf.sharding else leaf.shape)
        for leaf in jax.tree.leaves(abstract)
    )
