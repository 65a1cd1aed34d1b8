"""A recipe and a space, in the form that compiled code takes."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from sentspace_jax.base import (
    Array,
    Injection,
    Model,
    Objective,
    Solver,
)
from sentspace_jax.errors import check_choice
from sentspace_jax.fit.preconditioner import Preconditioner
from sentspace_jax.fit.readouts import FullReadout, ReadoutPolicy, ShortlistReadout
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.fit.regularizer import Regularizer
from sentspace_jax.fit.surrogate import Surrogate
from sentspace_jax.fit.traits import traits_of
from sentspace_jax.jax_utils.classes import jit_by_class, node_classes
from sentspace_jax.jax_utils.precision import PRECISIONS

# Beside the massive activations of a transformer's first position, z is small. On
# SmolLM2-135M-Instruct it moves the first logits a tenth as far as the others, and at equal weights
# the first token stays far from the lead that `start_margin` asks of it.
_FIRST_TOKEN_WEIGHT = 30.0


class Problem(struct.PyTreeNode):
    """What all sentences of a job share. Only its static fields compile anew when they change."""

    network: Model
    injection: Injection
    end_ids: Array  # [E]
    preconditioner: Preconditioner | None
    objective: Objective
    surrogate: Surrogate | None
    solver: Solver
    regularizer: Regularizer | None
    steps: int
    max_evaluations: int  # the solver's, after the regularizer's
    safe_margin: float  # from which a vector is put to the decoder; infinite for no early stop
    start_margin: float | None
    max_tokens: int  # the decoder's cap, after any prompt
    max_norm: float | None
    policy: ReadoutPolicy = struct.field(pytree_node=False)
    bias_step: float = struct.field(pytree_node=False)  # of the logit bias; 0 for none
    beam: int = struct.field(pytree_node=False)
    precision: str = struct.field(pytree_node=False)
    skips_padding: bool = struct.field(pytree_node=False)  # by the network's `features_up_to`
    # These keep `jax.jit` from running one class's code for another: see `jax_utils.classes`.
    classes: tuple[type, ...] = struct.field(pytree_node=False)


def make_problem(
    network: Model,
    injection: Injection,
    recipe: Recipe,
    preconditioner: Preconditioner | None,
    *,
    end_ids: Sequence[int] | Array,
    max_tokens: int,
    precision: str,
    tile: int | None = None,
    skips_padding: bool = False,
) -> Problem:
    """The `preconditioner` is used only as far as the recipe asks for one."""
    check_choice("precision", precision, PRECISIONS)
    if traits_of(recipe.objective, recipe.solver).needs_exact_loss:
        precision = "highest"
    takes_some = not traits_of(recipe.objective, recipe.solver).needs_all_logits
    surrogate, bias_step = _surrogate(recipe), float(recipe.logit_bias) if takes_some else 0.0
    pooled = tile is not None and surrogate is None and not bias_step
    policy: ReadoutPolicy = FullReadout(tile, pooled)
    if takes_some and 0 < recipe.shortlist < _vocab_size(network):
        policy = ShortlistReadout(int(recipe.shortlist), int(recipe.round_length), precision, tile)
    strengths = float(recipe.norm_penalty), float(recipe.noise), int(recipe.regularizing_steps)
    regularizer = Regularizer(preconditioner, *strengths, float(recipe.corruption))
    return Problem(
        network=network,
        injection=injection,
        end_ids=_as_ids(end_ids),
        preconditioner=preconditioner if recipe.precondition else None,
        objective=recipe.objective,
        surrogate=surrogate,
        solver=recipe.solver,
        regularizer=regularizer if recipe.regularizes else None,
        steps=int(recipe.steps),
        max_evaluations=int(recipe.evaluations or np.iinfo(np.int32).max),
        safe_margin=float(recipe.safe_margin) if recipe.early_stop else math.inf,
        start_margin=float(recipe.start_margin) or None,
        max_tokens=int(max_tokens),
        max_norm=None if recipe.max_norm is None else float(recipe.max_norm),
        policy=policy,
        bias_step=bias_step,
        beam=int(recipe.beam),
        precision=precision,
        skips_padding=skips_padding,
        classes=node_classes((network, injection, recipe.objective, recipe.solver)),
    )


# Outside a trace, each operation of `jax.numpy` would be compiled. These make none.
def _vocab_size(network: Model) -> int:
    return len(_bias.eval_shape(network))


@jit_by_class  # so that it is traced once for a model's shapes
def _bias(network: Model) -> Array:
    return network.readout.bias


def _as_ids(ids: Sequence[int] | Array) -> Array:
    traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(ids))
    return jnp.asarray(ids, jnp.int32) if traced else jax.device_put(np.array(ids, np.int32))


def _surrogate(recipe: Recipe) -> Surrogate | None:
    # A fit that does not stop early is after the objective's whole lead.
    scale = recipe.logit_scale if recipe.early_stop else 1
    surrogate = Surrogate(float(scale), float(recipe.softening), float(recipe.normalization))
    suits = traits_of(recipe.objective, recipe.solver).takes_surrogate
    if (
        surrogate == Surrogate()
        or not suits
        or traits_of(recipe.objective, recipe.solver).needs_exact_loss
    ):
        return None
    return surrogate._replace(
        safe_margin=max(0.0, float(recipe.safe_margin)),
        first_weight=_FIRST_TOKEN_WEIGHT if recipe.start_margin else 1.0,
    )
