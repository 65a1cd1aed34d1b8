"""The recipes that are compared, and how each comes to its longest text."""

import dataclasses
import math
from typing import NamedTuple

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.fitting.recipes import Recipe, make_recipe
from sentspace_jax.runtime.limits import MAX_STEPS
from sentspace_jax.solvers.optax_adapter import Adam


class Method(NamedTuple):
    """A recipe for greedy decoding, which stops early."""

    name: str
    published: Recipe | None  # None for ours, which follows the model
    stride: int  # the most tokens added to a vector at a time; 0 starts anew at each length

    def recipe(self, model: LanguageModel) -> Recipe:
        """What it fits with."""
        return self.published or make_recipe("fast", steps=MAX_STEPS, model=model)

    @classmethod
    def parse(cls, text: str) -> "Method":
        """Reads NAME[@RATE], where the rate replaces a published recipe's."""
        name, at, rate = text.partition("@")
        check_choice("method", name, METHODS)
        _, recipe, stride = METHODS[name]
        if not at:
            return METHODS[name]
        try:
            number = float(rate)
        except ValueError:
            number = math.nan
        if not (recipe and isinstance(recipe.solver, Adam) and 0 < number < math.inf):
            raise InputError(f"only a published recipe takes a rate, a positive one: not {text!r}")
        solver = recipe.solver.replace(learning_rate=number)
        return cls(text, dataclasses.replace(recipe, solver=solver), stride)


def _published(solver: Adam, steps: int) -> Recipe:
    recipe = make_recipe("paper", beam=1, solver=solver, steps=steps, early_stop=True)
    # They stop as soon as every token wins; this much only keeps a tie from rounding away.
    return dataclasses.replace(recipe, safe_margin=0.01)


METHODS = {
    method.name: method
    for method in (
        Method("fast", None, stride=16),
        # Subramani, Suresh and Peters 2022, with a third party's rate and steps.
        Method("subramani", _published(Adam(1.0), steps=500), stride=0),
        # Kuratov et al. 2025.
        Method("kuratov", _published(Adam(0.01, 0.9, 0.9, 0.01), steps=5000), stride=0),
        # Tarasov et al. 2026, whose rates run from 0.1 to 0.5.
        Method("tarasov", _published(Adam(0.1, 0.9, 0.9, 0.01), steps=MAX_STEPS), stride=1),
    )
}
