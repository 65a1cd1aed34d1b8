"""`fast` as version 0.1.0 tuned it. Work that it began goes on with those settings."""

import dataclasses
import logging
from typing import Any, TypeVar

from sentspace_jax.base import Model, is_costly
from sentspace_jax.fitting.recipes import Recipe, make_recipe
from sentspace_jax.solvers.polyak import Polyak

logger = logging.getLogger(__name__)

_Settings = TypeVar("_Settings", Recipe, Polyak)


def former_recipe(recipe: Recipe, network: Model) -> Recipe:
    """What the code that made `recipe` would have made then: defaults go back, choices stay."""
    now, costly = make_recipe(beam=recipe.beam, model=network), is_costly(network)
    then = {"shortlist": 1024 if costly else 256, "round_length": 12 if costly else 4}
    recipe = _restore(recipe, now, then | {"logit_scale": 1, "softening": 0, "normalization": 0})
    if not isinstance(recipe.solver, Polyak):
        return recipe
    solver = Polyak(share=0.35) if recipe.beam > 1 else Polyak()
    if getattr(network, "acts_at_start", False):
        solver = solver.replace(longest_step=1.5)
    elif costly and recipe.beam == 1:
        solver = Polyak(share=0.45, initial_boost=1.0)
    if recipe.solver.annealing:  # which only the preset can have given to a program of then
        plain = Polyak(**{name: getattr(recipe.solver, name) for name in vars(solver)})
        solver = _restore(plain, now.solver, vars(solver))
        return dataclasses.replace(recipe, solver=solver)
    return recipe


def announce(work: object) -> None:
    """Says that the `work` at this path keeps its former recipe."""
    logger.info(f"{work} is from version 0.1.0, so it keeps that version's settings for fast")


def _restore(settings: _Settings, now: object, then: dict[str, Any]) -> _Settings:
    defaults = [name for name in then if getattr(settings, name) == getattr(now, name)]
    return dataclasses.replace(settings, **{name: then[name] for name in defaults})
