"""Solvers that take their steps from an optax optimiser."""

import optax
from flax import struct

from sentspace_jax.base import Array, SolverState
from sentspace_jax.errors import InputError


class OptaxSolver(struct.PyTreeNode):
    """A solver that wraps an optax optimiser. A recipe makes one when it is given an optimiser.

    In a fit, the solver's point is a displacement from the starting vector. Weight decay therefore
    pulls towards the start, and not towards z = 0.

    Attributes:
        optimizer: The optimiser. Its `update` is also given `value` and `grad`, which
            `optax.polyak_sgd` and others need. It is a static field, so a new optimiser compiles a
            new program.
    """

    optimizer: optax.GradientTransformation = struct.field(pytree_node=False)

    def init(self, point: Array) -> SolverState:
        """Returns the state of a solver that starts at `point` [Z]."""
        return SolverState.at(point, self.optimizer.init(point))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        """Takes the loss and its gradient [Z] at `state.point`, and returns the next state.

        Raises:
            InputError: If the optimiser has a line search, which would have to call the loss.
        """
        update = optax.with_extra_args_support(self.optimizer).update
        try:
            move, memory = update(gradient, state.memory, state.point, value=value, grad=gradient)
        except TypeError as error:
            if "value_fn" not in str(error):
                raise
            raise InputError(
                "a solver gets one evaluation a step, so it cannot run optax's line searches: "
                "use optax.lbfgs(rate, linesearch=None), or the solver cg"
            ) from error
        return state.advance(value, gradient, move, memory)


class Adam(struct.PyTreeNode):
    """A solver that runs Adam with decoupled weight decay (Loshchilov and Hutter 2019).

    It takes the same steps as `optax.adamw`, but its settings can change without compiling again.
    Let x [Z] be the point, and let m and v be the bias-corrected running means of the gradient and
    of its square. Each iteration is:

        x <- x - learning_rate * (m / (sqrt(v) + 1e-8) + weight_decay * x)

    Attributes:
        learning_rate: The scale of a step. Each coordinate moves by up to about this much.
        b1: The decay rate of the running mean m.
        b2: The decay rate of the running mean v.
        weight_decay: The strength of the pull towards the starting vector, from which a fit
            measures x.
    """

    learning_rate: float = 0.1
    b1: float = 0.9
    b2: float = 0.999
    weight_decay: float = 0.0

    def init(self, point: Array) -> SolverState:
        """Returns the state of a solver that starts at `point` [Z]."""
        return self._solver().init(point)

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        """Takes the loss and its gradient [Z] at `state.point`, and returns the next state."""
        return self._solver().step(state, value, gradient)

    def _solver(self) -> OptaxSolver:
        return OptaxSolver(
            optax.adamw(self.learning_rate, self.b1, self.b2, weight_decay=self.weight_decay)
        )
