"""Any optax optimiser as a solver."""

import optax
from flax import struct

from sentspace_jax.base import Array, SolverState
from sentspace_jax.errors import InputError


class OptaxSolver(struct.PyTreeNode):
    """Steps as `optimizer` says. Its parameters start at zero, so decay pulls towards the start.

    `update` is also given `value` and `grad`, which `optax.polyak_sgd` and the like ask for.
    """

    optimizer: optax.GradientTransformation = struct.field(pytree_node=False)

    def init(self, point: Array) -> SolverState:
        return SolverState.at(point, self.optimizer.init(point))

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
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
    """`optax.adamw` (Loshchilov and Hutter 2019), whose settings can change without compiling.

    With m and v the bias-corrected running means of g [Z] and g^2, at the rates b1 and b2:

        x <- x - learning_rate (m / sqrt(v) + weight_decay x)
    """

    learning_rate: float = 0.1
    b1: float = 0.9
    b2: float = 0.999
    weight_decay: float = 0.0  # towards the start

    def init(self, point: Array) -> SolverState:
        return self._solver().init(point)

    def step(self, state: SolverState, value: Array, gradient: Array) -> SolverState:
        return self._solver().step(state, value, gradient)

    def _solver(self) -> OptaxSolver:
        rate, decay = self.learning_rate, self.weight_decay
        return OptaxSolver(optax.adamw(rate, self.b1, self.b2, weight_decay=decay))
