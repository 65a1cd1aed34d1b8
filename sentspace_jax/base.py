"""The contracts between the parts of the library.

Every function here handles one sentence; callers `vmap` it. Shape letters, used throughout:

    N  sentences in a job          T  positions            V  vocabulary size
    B  sentences in a batch        F  features             K  beam width
    Z  size of a vector (`dim`)    S  size of an offset (the paper's d*)
"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
from flax import struct

from sentspace_jax.status import Status

__all__ = [
    "ConstantOffset",
    "Injection",
    "Inspectable",
    "LanguageModel",
    "Model",
    "Objective",
    "Packable",
    "Readout",
    "Solver",
    "SolverState",
    "StepwiseModel",
    "Tokenizer",
    "Tokens",
]

Array = jax.Array
PyTree = Any

Offset = Callable[[Array], Array]
"""Maps the model's previous state [S] to what is added to it [S]."""

StepFunction = Callable[[PyTree, Array], tuple[PyTree, Array]]
"""All that a decoder sees of a model: (state, token) -> (next state, logits [V])."""

Tap = Callable[[str, Array], Array]
"""Sees a named group of units [..., units] in passing, and returns what stands in their place."""


def untouched(group: str, values: Array) -> Array:
    """The `Tap` that changes nothing."""
    return values


def numbered(tap: Tap, number: int) -> Tap:
    """The tap for one layer, which adds that layer's number to each name."""
    return tap if tap is untouched else lambda kind, values: tap(f"{kind}{number}", values)


@dataclasses.dataclass(frozen=True)
class ConstantOffset:
    """An `Offset` that ignores the state. A model may look for it to take a faster path."""

    value: Array  # [S]

    def __call__(self, state: Array) -> Array:
        return self.value


def weights_first(weight: Array, inputs: Array) -> Array:
    """`inputs @ weight.T`, up to twice as fast on a CPU for few rows of `inputs`.

    A CPU repacks a product's right side at each call. The barrier keeps the weights on the left.
    """
    return jnp.moveaxis(jax.lax.optimization_barrier(jnp.tensordot(weight, inputs, (1, -1))), 0, -1)


class Readout(NamedTuple):
    """The linear map from features [..., F] to logits [..., V]."""

    weight: Array  # [V, F]
    bias: Array  # [V]

    def __call__(self, features: Array) -> Array:
        return features @ self.weight.T + self.bias

    def of_few(self, features: Array) -> Array:
        """The same, for up to about a hundred rows of features in all."""
        return weights_first(self.weight, features) + self.bias

    def of_targets(self, features: Array, targets: Array) -> Array:
        """[T]: the logit of one token [T] for each row of features [T, F]."""
        return (features * self.weight[targets]).sum(axis=1) + self.bias[targets]


class Model(Protocol):
    """A frozen autoregressive network. It is a pytree, and is passed to jitted functions.

    It may also declare:
      costly: see `Capabilities`.
      at_site(site): the same weights with the offset added elsewhere.
      acts_at_start: the offset enters at one early position, where fits are badly conditioned.
      prefix_length: the positions that the offset adds, so that z = 0 is not the plain model.
      features_up_to(precomputed, offset [S], length): the first `length` rows of `features`, and
        a function from their cotangent to the offset's, at a cost that leaves out the padding.
      prefill(state, inputs [T], offset): the state after a `step` for each input, in one pass.
      states_at_offset(inputs [T]): [T, S], the plain model's states that the offset is added to.
      packs: it is `Packable`.
      partition_specs(axis, size): a `PartitionSpec` for each leaf, to shard the weights by.
    """

    @property
    def offset_dim(self) -> int:
        """S."""

    @property
    def max_positions(self) -> int | None:
        """The most inputs it can take, or None for no limit."""

    @property
    def readout(self) -> Readout:
        """Turns the features of `step` and `features` into logits."""

    def initial_state(self, positions: int) -> PyTree:
        """The state before the first input, able to hold `positions` steps."""

    def step(self, state: PyTree, token: Array, offset: Offset) -> tuple[PyTree, Array]:
        """Takes one input, and returns the next state and features [F]."""

    def precompute(self, inputs: Array) -> PyTree:
        """The part of a teacher-forced pass over `inputs` [T] that no offset changes."""

    def features(self, precomputed: PyTree, offset: Offset) -> Array:
        """The rest of that pass: [T, F], equal to what T calls of `step` return."""


class Inspectable(Model, Protocol):
    """A model whose inner units can be shown and clamped. Any other offers only its features."""

    @property
    def unit_groups(self) -> dict[str, int]:
        """The size of each group."""

    def step(
        self, state: PyTree, token: Array, offset: Offset, tap: Tap = untouched
    ) -> tuple[PyTree, Array]:
        """Passes every group through `tap`, once."""


class Packable(Model, Protocol):
    """A costly model that can take several sentences end to end, if it declares `packs`.

    `positions` [P] count from 0 in each, and none may see another.
    """

    def packed_precompute(self, inputs: Array, positions: Array) -> PyTree:
        """`precompute`, for `inputs` [P]."""

    def packed_features(self, precomputed: PyTree, offsets: Array, positions: Array) -> Array:
        """`features` [P, F], where each position gets its row of `offsets` [P, S]."""


class StepwiseModel(struct.PyTreeNode):
    """A base for a `Model` that has only a `step`: its teacher-forced pass is a scan of steps."""

    max_positions = cast(Any, None)

    def precompute(self, inputs: Array) -> Array:
        return inputs

    def features(self: Any, precomputed: Array, offset: Offset) -> Array:
        first = self.initial_state(len(precomputed))
        return jax.lax.scan(lambda *given: self.step(*given, offset), first, precomputed)[1]


class Injection(Protocol):
    """How a vector reaches a model. It is a pytree."""

    @property
    def dim(self) -> int:
        """Z."""

    def __call__(self, z: Array) -> Offset:
        """The offset that z [Z] stands for."""


class Objective(Protocol):
    """What fitting minimises, summed over a sentence's positions. It is a pytree.

    It may declare `needs_all_logits = True`, and is then given no shortlist and no logit bias.
    With `tokenwise = True` it treats all positions alike and apart, so may be given any few.
    A hinge on the differences of logits may declare `takes_surrogate = True`: see `Recipe`.
    """

    def __call__(self, target: Array, rivals: Array) -> Array:
        """Losses [T] from the targets' logits [T] and the logits [T, M] of other tokens.

        Where a target stands among the M tokens, its entry is hugely negative.
        """


class SolverState(NamedTuple):
    """What a solver carries from one evaluation to the next."""

    point: Array  # [Z]: where to evaluate next
    iterations: Array  # what `steps` caps
    status: Array  # a `Status.code`; RUNNING until the solver can do no more
    memory: PyTree

    @classmethod
    def at(cls, point: Array, memory: PyTree) -> "SolverState":
        """A solver's first state."""
        return cls(point, jnp.int32(0), jnp.int32(Status.RUNNING.code), memory)

    def advance(self, value: Array, gradient: Array, move: Array, memory: PyTree) -> "SolverState":
        """One iteration, which adds `move`. A gradient that is zero or not finite ends the fit."""
        norm = jnp.linalg.norm(gradient)
        status = jnp.select(
            [~jnp.isfinite(value + norm), norm == 0],
            [Status.NOT_FINITE.code, Status.CONVERGED.code],
            Status.RUNNING.code,
        ).astype(jnp.int32)
        point = jnp.where(status == Status.RUNNING.code, self.point + move, self.point)
        return SolverState(point, self.iterations + 1, status, memory)


class Solver(Protocol):
    """A minimiser whose every step takes one evaluation, so batched rows never wait. A pytree.

    One that compares losses, as a line search does, declares `needs_exact_loss = True`. It is then
    given no shortlist, logit bias or surrogate, and always runs at the highest precision.
    """

    def init(self, point: Array) -> SolverState:
        """Starts at `point` [Z]."""

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        """Takes the loss and its gradient at `state.point`, and chooses the next point."""


class Tokenizer(Protocol):
    """A lossless map between text and token ids."""

    @property
    def start_id(self) -> int:
        """The first input of every sentence."""

    @property
    def end_ids(self) -> tuple[int, ...]:
        """Any of these ends a sentence; the first is appended to targets."""

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without start or end token."""

    def decode(self, ids: Sequence[int]) -> str:
        """The inverse of `encode`."""


@dataclasses.dataclass(frozen=True, eq=False)
class LanguageModel:
    """A network together with what turns text into its tokens."""

    network: Model = dataclasses.field(repr=False)
    tokenizer: Tokenizer = dataclasses.field(repr=False)
    preprocess: Callable[[str], str]
    name: str  # what `load` takes to find it again
    fingerprint: str  # changes with the weights and the tokenizer
    revision: str | None = None  # the commit, for a model from Hugging Face
    site: str | None = None  # where the offset is added, for a model that offers a choice
    # Finds another of its files by name, such as its chat template; None where there is none.
    find_file: Callable[[str], Path | None] | None = dataclasses.field(default=None, repr=False)
    # The margin that `fast` fits with, if other tools usually round this model's arithmetic.
    default_margin: float | None = None
    # JSON values by which the same weights are known in another library and another dtype.
    weights_signature: dict[str, Any] | None = dataclasses.field(default=None, repr=False)


class Tokens(struct.PyTreeNode):
    """A sentence laid out for teacher forcing, or a batch of them along a leading axis."""

    inputs: Array  # [T]: the start token, any prompt, the sentence, padding
    targets: Array  # [T]: any prompt, the sentence, the end token, padding
    length: Array  # the number of targets; masks go by this, never by a token id
    prompt_length: Array | None = None  # how many of them are a prompt's, and do not count
    end: bool = struct.field(pytree_node=False, default=True)  # whether the last is an end token

    @property
    def mask(self) -> Array:
        """[T]: true where a target counts."""
        position = jnp.arange(self.targets.shape[-1])
        mask = position < self.length[..., None]
        if self.prompt_length is None:
            return mask
        return mask & (position >= self.prompt_length[..., None])

    def without_prompt(self) -> "Tokens":
        """One sentence's, moved to the front."""
        if self.prompt_length is None:
            return self
        inputs, targets = (
            jnp.roll(ids, -self.prompt_length) for ids in (self.inputs, self.targets)
        )
        return Tokens(inputs, targets, self.length - self.prompt_length, end=self.end)
