"""`fast` as version 0.1.0 tuned it. Work that it began goes on with those settings."""

import dataclasses
import itertools
import logging
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from sentspace_jax.base import Model, is_costly
from sentspace_jax.fitting.recipes import Recipe, make_recipe
from sentspace_jax.solvers.polyak import Polyak

logger = logging.getLogger(__name__)

_Settings = TypeVar("_Settings", Recipe, Polyak)


def former_recipe(
    recipe: Recipe, network: Model | None, *, beam: int | None = None, chosen: Collection[str] = ()
) -> Recipe:
    """What the code that made `recipe` would have made then: defaults go back, choices stay.

    It began with the preset for `network` and `beam`. The `chosen` fields stay in any case.
    """
    now = make_recipe(beam=beam or recipe.beam, model=network)
    costly = network is not None and is_costly(network)
    then = {"shortlist": 1024 if costly else 256, "round_length": 12 if costly else 4}
    then |= {"logit_scale": 1, "softening": 0, "normalization": 0}
    recipe = _restore(recipe, now, {name: then[name] for name in then.keys() - chosen})
    if not getattr(recipe.solver, "annealing", 0):  # a program of then has it only from the preset
        return recipe
    solver = Polyak(share=0.35) if now.beam > 1 else Polyak()
    if getattr(network, "acts_at_start", False):
        solver = solver.replace(longest_step=1.5)
    elif costly and now.beam == 1:
        solver = Polyak(share=0.45, initial_boost=1.0)
    plain = Polyak(**{name: getattr(recipe.solver, name, 0) for name in vars(solver)})
    return dataclasses.replace(recipe, solver=_restore(plain, now.solver, vars(solver)))


def former_recipes(recipe: Recipe, network: Model) -> Iterator[Recipe]:
    """Each `former_recipe`, for one of which nothing says how it was made."""
    choices = (), ["shortlist"], ["round_length"], ["shortlist", "round_length"]
    for given, beam, chosen in itertools.product((network, None), (1, 2), choices):
        yield former_recipe(recipe, given, beam=beam, chosen=chosen)


def announce(work: object) -> None:
    """Says that the `work` at this path keeps its former recipe."""
    logger.info(f"{work} is from version 0.1.0, so it keeps that version's settings for fast")


def _restore(settings: _Settings, now: object, then: dict[str, Any]) -> _Settings:
    defaults = [name for name in then if getattr(settings, name) == getattr(now, name)]
    return dataclasses.replace(settings, **{name: then[name] for name in defaults})
