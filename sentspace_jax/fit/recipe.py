"""Recipes: presets of objective, solver and decoder."""

import dataclasses
import math
import numbers
from typing import Any

import jax
import numpy as np
import optax

from sentspace_jax.base import Objective, Solver
from sentspace_jax.errors import InputError, check_integer, check_not_negative
from sentspace_jax.fit.description import describe_part
from sentspace_jax.fit.solvers.optax_adapter import OptaxSolver
from sentspace_jax.fit.traits import Traits, traits_of
from sentspace_jax.limits import MAX_BEAM, MAX_STEPS
from sentspace_jax.storage.recipe_record import RecipeRecord, read_recipe

_STRENGTHS = "logit_bias", "norm_penalty", "noise", "softening", "normalization"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """How to fit. Start from `make_recipe`, and change fields with `dataclasses.replace`.

    Attributes:
      objective: what is minimised.
      solver: what minimises it; an optax optimiser will do.
      beam: the width of the search that must give the sentence back.
      steps: the cap on solver iterations for a sentence.
      evaluations: a cap on evaluations too, which counts a line search's trials; None for none.
      early_stop: whether a sentence stops once it is recovered with `safe_margin`.
      safe_margin: the least lead of every target's logit, so that rounding cannot undo it.
      precondition: whether the solver works in the space's preconditioned coordinates.
      shortlist: the tokens read out between exact evaluations; 0 makes every one exact.
      logit_bias: added to a rival's logit each time a search fails through it; 0 for none.
      round_length: the most evaluations that one shortlist serves.
      norm_penalty: the weight of a penalty on z's squared length; 0 for none.
      noise: the deviation of noise on z, which moves a logit by about as much; 0 for none.
      corruption: the share of input tokens that are replaced at random; 0 for none.
      regularizing_steps: with any of those three, the steps taken under them before the solver's.
      logit_scale: the solver aims only 1 / this of the way from `safe_margin` to the lead.
      softening: how much more widely a token's gradient spreads over its rivals, for each logit
        that it loses by; 0 for none.
      normalization: the power of a token's sensitivity that divides its loss; 0 for none.
      max_norm: a cap on z's Euclidean length; None for none.
      start_margin: how much more lead the two tokens after the start token must have.
    """

    objective: Objective
    solver: Solver
    beam: int
    steps: int
    early_stop: bool
    evaluations: int | None = None
    safe_margin: float = 0.1
    precondition: bool = False
    shortlist: int = 0
    logit_bias: float = 0.0
    round_length: int = 4
    norm_penalty: float = 0.0
    noise: float = 0.0
    regularizing_steps: int = 80
    logit_scale: float = 1.0
    softening: float = 0.0
    normalization: float = 0.0
    max_norm: float | None = None
    start_margin: float = 0.0
    corruption: float = 0.0

    def __post_init__(self) -> None:
        if isinstance(self.solver, optax.GradientTransformation):
            object.__setattr__(self, "solver", OptaxSolver(self.solver))
        check_integer("beam", self.beam, 1, MAX_BEAM)
        check_integer("steps", self.steps, 0, MAX_STEPS)
        check_integer("shortlist", self.shortlist, 0)
        check_integer("round_length", self.round_length, 1)
        check_integer("regularizing_steps", self.regularizing_steps, 1, 100_000)
        if self.evaluations is not None:
            check_integer("evaluations", self.evaluations, 1, MAX_STEPS)
        for name, method in (("objective", "__call__"), ("solver", "step")):
            part = getattr(self, name)
            if not hasattr(part, method) or any(map(callable, jax.tree.leaves(part))):
                wanted = f"a name or an instance of a pytree with {method}"
                raise InputError(f"{name} must be {wanted}, not {part!r}")
        for name in ("early_stop", "precondition"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}")
        if not (isinstance(self.safe_margin, numbers.Real) and math.isfinite(self.safe_margin)):
            raise InputError(f"safe_margin must be a finite number, not {self.safe_margin}")
        for name in (*_STRENGTHS, "start_margin"):
            check_not_negative(name, getattr(self, name))
        if not (isinstance(self.corruption, numbers.Real) and 0 <= self.corruption < 1):
            raise InputError(f"corruption must be at least 0 and below 1, not {self.corruption!r}")
        for name in ("logit_scale", *["max_norm"] * (self.max_norm is not None)):
            if not (isinstance(size := getattr(self, name), numbers.Real) and 0 < size < math.inf):
                raise InputError(f"{name} must be a positive number, not {size}")
        if self.regularizes and not self.early_stop:
            raise InputError(
                "corruption, norm_penalty and noise need early_stop, or the solver undoes them"
            )
        if (self.shortlist or self.logit_bias) and self.traits.needs_exact_loss:
            raise InputError(
                "a line search needs a fixed loss: it takes no shortlist or logit bias"
            )

    @property
    def regularizes(self) -> bool:
        """Whether a fit begins with `regularizing_steps`."""
        return bool(self.norm_penalty or self.noise or self.corruption)

    @property
    def traits(self) -> Traits:
        """What the objective and the solver say of themselves, which decides their shortcuts."""
        return traits_of(self.objective, self.solver)

    def effective(self) -> "Recipe":
        """Returns the recipe that a fit really follows, with unsuitable shortcuts switched off."""
        traits = self.traits
        changes: dict[str, Any] = {}
        if traits.needs_all_logits:
            changes |= {"shortlist": 0, "logit_bias": 0.0}
        if traits.needs_exact_loss or not traits.takes_surrogate:
            changes |= {"logit_scale": 1.0, "softening": 0.0, "normalization": 0.0}
        if not self.early_stop:
            # A fit that does not stop early is after the objective's whole lead.
            changes["logit_scale"] = 1.0
        return dataclasses.replace(self, **changes)

    def record(self, dim: int | None = None) -> RecipeRecord:
        """The recipe as saved work holds it, for vectors of size `dim`. Any change shows in it."""
        fields: dict[str, Any] = {}
        for field in dataclasses.fields(Recipe):
            value = getattr(self, field.name)
            if field.name in ("objective", "solver"):
                fields[field.name] = type(value).__name__
                fields[f"{field.name}_settings"] = describe_part(field.name, value, dim)
            else:
                fields[field.name] = np.asarray(value).tolist()
        if not self.regularizes:
            fields["regularizing_steps"] = None  # so that a new default for it changes no record
        return read_recipe(fields, "this job")
