"""The contracts between the parts of the library: models, injections, objectives and solvers.

To add a part of your own, write a class with the members of one of these protocols. It need not
inherit from the protocol. docs/architecture.md has a working example of each kind.

A vector reaches the logits in three stages:

    z [Z]  --injection-->  offset [S]  --model-->  features [T, F]  --readout-->  logits [T, V]

The *offset* is what the model adds to one of its hidden states. The *features* are its last hidden
states. Every function here handles one sentence, and the library applies `jax.vmap` for a batch.

These letters name the axes of arrays throughout the library:

    Z  the size of a vector (`dim`)             T  the positions of a padded sentence
    S  the size of an offset (the paper's d*)   K  the width of a beam
    F  the number of features                   B  the sentences in a batch
    V  the size of the vocabulary               N  the sentences in a job
"""

import dataclasses
from collections.abc import Callable, Sequence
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
"""A function from the model's previous state [S] to the offset [S] that is added at this position.

It is a function because a vector that is larger than S is attended to, with the state as the query.
Every other injection gives a `ConstantOffset`.
"""

StepFunction = Callable[[PyTree, Array], tuple[PyTree, Array]]
"""A model as a decoder sees it: a function from (state, token) to (next state, logits [V])."""

Tap = Callable[[str, Array], Array]
"""A hook on a model's inner units.

It is called with the name of a group of units and their activations [..., units]. It returns the
activations that the model goes on with, so it can record them or change them.
"""


def untouched(group: str, values: Array) -> Array:
    """Returns the activations as they are. It is the default `Tap`."""
    return values


def numbered(tap: Tap, number: int) -> Tap:
    """Makes the `Tap` for one layer, which appends the layer's number to each group's name."""
    return tap if tap is untouched else lambda kind, values: tap(f"{kind}{number}", values)


@dataclasses.dataclass(frozen=True)
class ConstantOffset:
    """An `Offset` that is the same at every position, whatever the model's state.

    A model may check for this class, and then use `value` directly for speed.

    Attributes:
        value: The offset [S].
    """

    value: Array

    def __call__(self, state: Array) -> Array:
        """Returns `value` [S], and ignores the state."""
        return self.value


def weights_first(weight: Array, inputs: Array) -> Array:
    """Computes `inputs @ weight.T`, in a way that is faster on a CPU when `inputs` has few rows.

    A CPU copies the right operand of a product into a new layout at each call. The barrier stops
    XLA from swapping the operands, so the large `weight` stays on the left.
    """
    return jnp.moveaxis(jax.lax.optimization_barrier(jnp.tensordot(weight, inputs, (1, -1))), 0, -1)


class Readout(NamedTuple):
    """A model's output layer: the linear map from its features to its logits.

    It stands apart from the rest of the model so that a fit can compute the logits of just a few
    tokens, by taking their rows.

    Attributes:
        weight: The output embedding [V, F].
        bias: The bias [V] of each token's logit.
    """

    weight: Array
    bias: Array

    def __call__(self, features: Array) -> Array:
        """Computes the logits [..., V] of features [..., F]."""
        return features @ self.weight.T + self.bias

    def of_few(self, features: Array) -> Array:
        """Computes the logits [..., V] too, but faster for up to about 100 rows of features."""
        return weights_first(self.weight, features) + self.bias

    def of_targets(self, features: Array, targets: Array) -> Array:
        """Computes one logit for each row of `features` [T, F]: that of its id in `targets` [T]."""
        return (features * self.weight[targets]).sum(axis=1) + self.bias[targets]


class Model(Protocol):
    """A frozen autoregressive network, to one of whose hidden states an offset is added.

    A model is a pytree whose leaves are its weights, because it is passed to jitted functions. It
    can be run in two ways, which must agree. Decoding calls `step` for one token at a time. Fitting
    calls `precompute` and `features` for a whole known sentence, which is teacher forcing.
    `StepwiseModel` supplies the second way from the first.

    The members below are required. A model may also have any of these optional ones:

    `costly`
        Set it to True if one position takes so much arithmetic that compiling and copying are cheap
        beside it, as in a pretrained transformer. The library then keeps what `precompute` returns.
        Every array in that result must therefore have the leading axis T, and its row t may depend
        only on the inputs up to t.
    `packs`
        Set it to True if the model is `Packable`.
    `features_up_to(precomputed, offset, length)`
        A version of `features` that does no work on padding. From an array `offset` [S], it returns
        features [T, F] of which the first `length` rows are right, and a function that takes a
        gradient with respect to those features to one with respect to the offset.
    `attended_features_up_to(precomputed, injection, z, length)`
        The same for a vector z that is larger than S, whose offset depends on the state. Its
        function gives the gradient with respect to z.
    `prefill(state, inputs, offset)`
        Returns the state after a `step` for each of `inputs` [T], in one parallel pass.
    `decodes_above_site`
        Set it to True if a costly model has the two methods below. A fit's greedy decoder then does
        not repeat the work of `precompute`.
    `initial_state_above_site(positions)`, `steps_above_site(state, precomputed, offset)`
        Versions of `initial_state` and `step`. The second takes the rows of `precompute`'s result
        for the next T inputs, and returns the next state and the features [T, F].
    `states_at_offset(inputs)`
        Returns the hidden states [T, S] to which the offset would be added, without any offset.
    `groups_at_offset`
        The names of the `Inspectable` groups that make up those states, in order.
    `at_site(site)`
        Returns the same weights as a model that adds the offset elsewhere.
    `site`
        The name of the place at which this model adds the offset, which vector files record.
    `acts_at_start`
        Set it to True if the offset enters at only one early position. Such fits are badly
        conditioned, and get a stronger solver.
    `acts_late`
        Set it to True if the offset enters a costly model only above its middle. Such fits get a
        solver that is tuned for them.
    `prefix_length`
        The number of positions that the offset adds before the start token. If there are any, z = 0
        does not give the plain model.
    `normalizes_prefix`
        Set it to True if every layer normalises the prefix before reading it, so that a prefix of
        any length is safe. A solver's steps then grow with the length of a fit's start.
    `partition_specs(axis, size)`
        Returns a `PartitionSpec` for each weight, to split the weights over `size` devices.
    `weight_dtype`
        The type in which the large matrices are held, if that is not "float32".
    `weights_after_offset`
        The multiply-adds at one position that depend on the offset, for counting operations.
    `activation_memory`
        An object with the bytes `of_text(positions, backward=True)` that one text's passes need,
        and the `workspace` that a batch needs once. By default the plan estimates them by tracing.
    """

    @property
    def offset_dim(self) -> int:
        """The size S of the offset, which is also the default size of a vector."""

    @property
    def max_positions(self) -> int | None:
        """The most inputs that the model can take, or None if there is no limit."""

    @property
    def readout(self) -> Readout:
        """The map from the features that `step` and `features` return to the logits."""

    def initial_state(self, positions: int) -> PyTree:
        """Makes the state before the first input, with room for `positions` steps."""

    def step(self, state: PyTree, token: Array, offset: Offset) -> tuple[PyTree, Array]:
        """Reads one input token.

        Args:
            state: The result of `initial_state`, or of the step before.
            token: The id of the input, as a scalar.
            offset: The function that gives what is added to the hidden state.

        Returns:
            The next state, with the same shapes, and the features [F] that predict the next token.
        """

    def precompute(self, inputs: Array) -> PyTree:
        """Computes the part of a teacher-forced pass that no offset can change.

        Args:
            inputs: The ids [T] of the input tokens.

        Returns:
            Whatever `features` needs, such as the hidden states below the offset. It may simply be
            `inputs`.
        """

    def features(self, precomputed: PyTree, offset: Offset) -> Array:
        """Computes the rest of a teacher-forced pass. A fit differentiates this.

        Args:
            precomputed: The result of `precompute`.
            offset: The function that gives what is added to the hidden state.

        Returns:
            The features [T, F], equal to those that T calls of `step` would give.
        """


class Inspectable(Model, Protocol):
    """A model whose inner units can be recorded, and clamped to chosen values.

    The only units that any other model shows are its features.
    """

    @property
    def unit_groups(self) -> dict[str, int]:
        """The name and the size of each group of units, such as one layer's cell state."""

    def step(
        self, state: PyTree, token: Array, offset: Offset, tap: Tap = untouched
    ) -> tuple[PyTree, Array]:
        """Reads one token as `Model.step` does, and passes each group through `tap` once."""


class Packable(Model, Protocol):
    """A costly model that can take several sentences end to end, in one sequence of P places.

    The model must also set `packs = True`. In both methods, `positions` [P] starts again from 0 at
    each sentence, and no sentence may attend to another.
    """

    def packed_precompute(self, inputs: Array, positions: Array) -> PyTree:
        """Does the work of `Model.precompute` for the packed ids `inputs` [P]."""

    def packed_features(self, precomputed: PyTree, offsets: Array, positions: Array) -> Array:
        """Computes the features [P, F], where each place gets its own row of `offsets` [P, S]."""


class StepwiseModel(struct.PyTreeNode):
    """A base class for a `Model` that defines only how to take one step.

    A subclass supplies `offset_dim`, `readout`, `initial_state` and `step`. This class adds a
    teacher-forced pass that scans `step` over the inputs, and sets no limit on their number.
    """

    max_positions = cast(Any, None)

    def precompute(self, inputs: Array) -> Array:
        """Returns `inputs` [T] unchanged, as any part of a step may depend on the offset."""
        return inputs

    def features(self: Any, precomputed: Array, offset: Offset) -> Array:
        """Computes the features [T, F] by calling `step` on each of the inputs [T] in turn."""

        def read(state: PyTree, token: Array) -> tuple[PyTree, Array]:
            return self.step(state, token, offset)

        _, features = jax.lax.scan(read, self.initial_state(len(precomputed)), precomputed)
        return features


class Injection(Protocol):
    """The map from a vector z to the offset that a model adds. It is a pytree.

    `models/injection.py` has the paper's three: for a z of the offset's size, a smaller one and a
    larger one.
    """

    @property
    def dim(self) -> int:
        """The size Z of a vector."""

    def __call__(self, z: Array) -> Offset:
        """Turns a vector z [Z] into the offset that it stands for."""


class Objective(Protocol):
    """The loss at each position of a sentence. A fit minimises the sum over the positions.

    An objective is a pytree. The default solver needs a loss that is never below zero. An objective
    may set these class attributes:

    `needs_all_logits = True`
        Set it if the loss depends on tokens that are far from winning, as the likelihood does. The
        objective then always gets the whole vocabulary as its rivals, and no logit bias.
    `tokenwise = True`
        Set it if the loss at a position depends only on that position's logits, and not on which
        position it is. The library may then pass any selection of positions, which is faster.
    `takes_surrogate = True`
        Set it if the loss is a hinge on the differences between logits. The solver may then be
        given the reshaped loss of `fit/surrogate.py`, which needs far fewer evaluations.

    The last two describe `__call__`, so a subclass that overrides it must set them again.
    """

    def __call__(self, target: Array, rivals: Array) -> Array:
        """Computes the loss at each position.

        Args:
            target: The logit [T] of the sentence's own token at each position.
            rivals: The logits [T, M] of other tokens: the whole vocabulary, or a shortlist of it.
                Where the target stands among these M tokens, its entry is hugely negative.

        Returns:
            The losses [T], and not their sum.
        """


class SolverState(NamedTuple):
    """What a solver carries from one evaluation to the next.

    Attributes:
        point: The point [Z] at which the solver wants the next evaluation.
        iterations: The iterations so far, which a recipe's `steps` limits.
        status: A `Status.code`. It is RUNNING until the solver can go no further.
        memory: The solver's own arrays, such as a momentum. Their shapes and dtypes never change.
    """

    point: Array
    iterations: Array
    status: Array
    memory: PyTree

    @classmethod
    def at(cls, point: Array, memory: PyTree) -> "SolverState":
        """Makes the state of a solver that starts at `point` [Z] with the given `memory`."""
        return cls(point, jnp.int32(0), jnp.int32(Status.RUNNING.code), memory)

    def advance(self, value: Array, gradient: Array, move: Array, memory: PyTree) -> "SolverState":
        """Completes one iteration. Most solvers end their `step` with this call.

        Args:
            value: The loss at `point`.
            gradient: The gradient [Z] of the loss there.
            move: What to add to `point` [Z].
            memory: The solver's new memory.

        Returns:
            The next state. If the gradient is zero, the point stays and the status is CONVERGED. If
            the loss or the gradient is not finite, the point stays and the status is NOT_FINITE.
        """
        norm = jnp.linalg.norm(gradient)
        status = jnp.select(
            [~jnp.isfinite(value + norm), norm == 0],
            [Status.NOT_FINITE.code, Status.CONVERGED.code],
            Status.RUNNING.code,
        ).astype(jnp.int32)
        point = jnp.where(status == Status.RUNNING.code, self.point + move, self.point)
        return SolverState(point, self.iterations + 1, status, memory)


class Solver(Protocol):
    """A minimiser that is told one loss and gradient at a time, and names the next point to try.

    A solver is a pytree. It cannot evaluate the loss itself. Every sentence in a batch therefore
    needs exactly one evaluation for each step, and none waits for another's line search.

    Set the class attribute `needs_exact_loss = True` if the solver compares the losses of different
    points, as a line search does. It then gets no shortlist, logit bias, surrogate loss or lower
    precision, each of which would change the loss from one evaluation to the next.

    Set `aims_at_zero = True` if the size of its steps assumes that the least loss is zero, as
    Polyak's does. It is then refused beside a recipe's `penalty`.
    """

    def init(self, point: Array) -> SolverState:
        """Makes the state of a search that starts at `point` [Z]."""

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        """Chooses the next point.

        Args:
            state: The solver's state.
            value: The loss at `state.point`, as a scalar.
            gradient: The gradient [Z] of the loss there.

        Returns:
            The next state, with the same shapes and dtypes.
        """


class Tokenizer(Protocol):
    """A map between text and token ids.

    A text can be recovered only if `decode(encode(text))` equals it. Any other text gets the status
    `lossy_tokens`.
    """

    @property
    def start_id(self) -> int:
        """The id of the token that is the first input of every sentence."""

    @property
    def end_ids(self) -> tuple[int, ...]:
        """The ids of the tokens that end a sentence. Vectors are fitted to say the first."""

    def encode(self, text: str) -> list[int]:
        """Turns a text into ids, without a start token or an end token."""

    def decode(self, ids: Sequence[int]) -> str:
        """Turns ids back into text. It must accept any ids of the vocabulary."""


@dataclasses.dataclass(frozen=True, eq=False)
class LanguageModel:
    """A network together with its tokenizer and its identity. `ss.load` takes one.

    Attributes:
        network: The frozen network.
        tokenizer: The map between text and the network's token ids.
        preprocess: What is done to a text before it is tokenized, such as `str.lower`. `str` leaves
            it as it is.
        name: The name in messages and files. For a model that `ss.load` has read, it is the name or
            the path that finds the model again.
        fingerprint: A string that changes whenever the weights or the tokenizer do. Vector files
            hold it, and are refused by a model that has another.
        revision: The commit, if the model came from Hugging Face.
        site: The place at which the offset is added, if the network offers a choice.
        read_file: A function that reads another of the model's files by its name in a Hugging Face
            repository, such as "chat_template.jinja". It gives None if there is no such file.
        chat_needs_start: Whether the start token is put before a chat whose template does not
            write it. llama.cpp does that for some GGUF models, and `transformers` never does.
        default_margin: The margin that the recipe "fast" fits with, if it should be wider than
            usual because other tools round this model's arithmetic.
        weights_signature: JSON values by which the same weights can be recognised in another
            library and in another dtype.
    """

    network: Model = dataclasses.field(repr=False)
    tokenizer: Tokenizer = dataclasses.field(repr=False)
    preprocess: Callable[[str], str]
    name: str
    fingerprint: str
    revision: str | None = None
    site: str | None = None
    read_file: Callable[[str], bytes | None] | None = dataclasses.field(default=None, repr=False)
    default_margin: float | None = None
    weights_signature: dict[str, Any] | None = dataclasses.field(default=None, repr=False)
    chat_needs_start: bool = False


class Tokens(struct.PyTreeNode):
    """A sentence laid out for teacher forcing, or a batch of them along a leading axis.

    `ss.pad_tokens` makes a batch. With the prompt p and the sentence a b, one row looks like this:

        inputs    START  p  a  b    padding
        targets   p      a  b  END  padding        length = 4, prompt_length = 1
        mask      0      1  1  1    0

    Attributes:
        inputs: The ids [T] that the model reads.
        targets: The ids [T] that it should say, each one position ahead of its input.
        length: The number of targets before the padding. Padding is known by this, and never by
            its id.
        prompt_length: How many of the targets are a prompt's, which carry no loss. It is None if
            there are no prompts.
        end: Whether the last target is an end token. It is static.
    """

    inputs: Array
    targets: Array
    length: Array
    prompt_length: Array | None = None
    end: bool = struct.field(pytree_node=False, default=True)

    @property
    def mask(self) -> Array:
        """Whether each target [T] carries loss, which those of a prompt and of padding do not."""
        position = jnp.arange(self.targets.shape[-1])
        mask = position < self.length[..., None]
        if self.prompt_length is None:
            return mask
        return mask & (position >= self.prompt_length[..., None])

    def without_prompt(self) -> "Tokens":
        """Drops the prompt of one sentence [T], so that its own first token is the first target."""
        if self.prompt_length is None:
            return self
        inputs = jnp.roll(self.inputs, -self.prompt_length)
        targets = jnp.roll(self.targets, -self.prompt_length)
        return Tokens(inputs, targets, self.length - self.prompt_length, end=self.end)
