"""Saying which contract of `base.py` a user's model, objective or solver has broken."""

import contextlib
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import ConstantOffset, LanguageModel, Model, PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.fit.recipe import Recipe


@contextlib.contextmanager
def naming_a_broken_contract(model: LanguageModel, recipe: Recipe) -> Iterator[None]:
    """Turns an obscure error from a caller's own class into one that names the broken rule.

    An error from inside JAX does not say which method returned the wrong thing. The rules are
    tested only after such an error, so they cost nothing when all is well. If every rule holds,
    the error is raised as it was.
    """
    try:
        yield
    except InputError:
        raise
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        for rule, holds in _rules(model, recipe):
            try:
                is_broken = not holds()
            except Exception as found:  # A caller's code may raise anything.
                cause = " ".join(str(found).split())
                raise InputError(f"{rule} ({cause:.200})") from error
            if is_broken:
                raise InputError(rule) from error
        raise


def _rules(model: LanguageModel, recipe: Recipe) -> Iterator[tuple[str, Callable[[], Any]]]:
    """Yields the wording of each rule with its test. A test may assume that earlier ones passed."""
    network = model.network
    tokenizer = model.tokenizer
    missing = [name for name in vars(Model) if name[0] != "_" and not hasattr(network, name)]
    yield f"the network has no {', '.join(missing)}", lambda: not missing
    yield (
        "the tokenizer's start_id must be an id, and its end_ids a tuple of them",
        lambda: all(
            isinstance(i, numbers.Integral) for i in (tokenizer.start_id, *tokenizer.end_ids)
        ),
    )
    yield (
        "the network's readout must be a Readout of a weight [V, F] and a bias [V]",
        lambda: network.readout.weight.shape[:-1] == network.readout.bias.shape,
    )
    width = network.readout.weight.shape[1]
    inputs = np.zeros(2, np.int32)
    offset = ConstantOffset(jax.numpy.zeros(network.offset_dim))

    def step(network: Any) -> PyTree:
        state = network.initial_state(len(inputs))
        return jax.lax.scan(lambda *given: network.step(*given, offset), state, inputs)[1]

    def features(network: Model) -> PyTree:
        return network.features(network.precompute(jax.numpy.asarray(inputs)), offset)

    yield (
        f"the network must be a pytree whose step takes an offset [{network.offset_dim}], and "
        f"returns a state like the one that it took, and then features [{width}]",
        lambda: jax.eval_shape(step, network).shape == (2, width),
    )
    yield (
        f"the network's features must return [T, {width}]",
        lambda: jax.eval_shape(features, network).shape == (2, width),
    )

    def losses(objective: Any) -> PyTree:
        return objective(jax.numpy.zeros(2), jax.numpy.zeros((2, 3)))

    def iterate(solver: Any, point: jax.Array) -> PyTree:
        return jax.lax.fori_loop(
            0, 2, lambda _, state: solver.step(state, point[0], point), solver.init(point)
        )

    yield (
        "the objective must be a struct.PyTreeNode that returns losses [T], not a sum",
        lambda: jax.eval_shape(losses, recipe.objective).shape == (2,),
    )
    yield (
        "the solver must be a struct.PyTreeNode whose step returns a SolverState like init's",
        lambda: jax.eval_shape(iterate, recipe.solver, offset.value).point.ndim == 1,
    )
