"""Names a network's inner units, records their activations, and clamps them to fixed values."""

import math
import numbers
import re
from collections.abc import Mapping
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import (
    Array,
    Inspectable,
    Model,
    Offset,
    PyTree,
    Readout,
    StepwiseModel,
    Tap,
)
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.models.capabilities import capabilities_of

# A model that is not `base.Inspectable` has one group of units, its features, under this name.
_FEATURES = "features"


class Unit(NamedTuple):
    """One unit of a network, given by its group and its number there. It is written as `c2:17`."""

    group: str
    number: int

    def __str__(self) -> str:
        return f"{self.group}:{self.number}"


UnitName = Unit | str | int


def unit_groups(network: Model) -> dict[str, int]:
    """Returns the number of units in each of a network's groups, by the group's name."""
    groups = capabilities_of(network).unit_groups
    return {_FEATURES: network.readout.weight.shape[1]} if groups is None else groups


def find_unit(network: Model, name: UnitName) -> Unit:
    """Finds the unit that a name stands for.

    Args:
        network: The network that has the unit.
        name: A `Unit`, a string GROUP:NUMBER, or a bare number that counts through all the groups.

    Raises:
        InputError: If the network has no such unit.
    """
    groups = unit_groups(network)
    found = re.fullmatch(r"(?:(\w+):)?([0-9]{1,9})", str(name))
    if found:
        number = int(found[2])
        for group, size in groups.items():
            if found[1] in (None, group):
                if number < size:
                    return Unit(group, number)
                number -= size
    known = ", ".join(f"{group}:0-{size - 1}" for group, size in groups.items())
    raise InputError(f"this model has no unit {str(name)!r}: its units are {known}")


def _tapped_step(
    network: Model, state: PyTree, token: Array, offset: Offset, tap: Tap
) -> tuple[PyTree, Array]:
    """Runs one step of any network, and passes each of its groups of units through `tap`."""
    if capabilities_of(network).unit_groups is not None:
        return cast(Inspectable, network).step(state, token, offset, tap)
    state, features = network.step(state, token, offset)
    return state, tap(_FEATURES, features)


@full_precision
def record_units(network: Model, offset: Offset, inputs: Array) -> dict[str, Array]:
    """Records the activation of every unit while the network reads a sentence.

    Args:
        network: The network to run.
        offset: The offset under which it runs.
        inputs: The token ids [T].

    Returns:
        For each group, its activations [T, units] after each input.
    """

    def advance(state: PyTree, token: Array) -> tuple[PyTree, dict[str, Array]]:
        seen = {}

        def record(group: str, values: Array) -> Array:
            seen[group] = values.ravel()
            return values

        return _tapped_step(network, state, token, offset, record)[0], seen

    return jax.lax.scan(advance, network.initial_state(len(inputs)), inputs)[1]


class Clamped(StepwiseModel):
    """A `base.Model` that wraps a network and holds some of its units at fixed values.

    Attributes:
        network: The wrapped network.
        values: An array [units] for each group that has a clamped unit. NaN leaves a unit free.
    """

    network: Model
    values: dict[str, Array]

    @classmethod
    def of(cls, network: Model, clamps: Mapping[UnitName, float]) -> "Clamped":
        """Wraps a network, given the value for each unit to clamp.

        Raises:
            InputError: If a unit is unknown, or a value is not a finite number.
        """
        if not isinstance(clamps, Mapping):
            raise InputError(f"clamp must map units to values, not {clamps!r}")
        values: dict[str, PyTree] = {}
        for name, value in clamps.items():
            group, number = find_unit(network, name)
            if not (isinstance(value, numbers.Real) and math.isfinite(value)):
                raise InputError(f"unit {name} must be clamped to a finite number, not {value!r}")
            free = np.full(unit_groups(network)[group], np.nan, np.float32)
            values.setdefault(group, free)[number] = value
        return cls(network, values)

    @property
    def offset_dim(self) -> int:
        return self.network.offset_dim

    @property
    def max_positions(self) -> int | None:
        return self.network.max_positions

    @property
    def readout(self) -> Readout:
        return self.network.readout

    def initial_state(self, positions: int) -> PyTree:
        return self.network.initial_state(positions)

    def step(self, state: PyTree, token: Array, offset: Offset) -> tuple[PyTree, Array]:
        return _tapped_step(self.network, state, token, offset, self._clamp)

    def _clamp(self, group: str, activations: Array) -> Array:
        if group not in self.values:
            return activations
        return jnp.where(jnp.isnan(self.values[group]), activations, self.values[group])
