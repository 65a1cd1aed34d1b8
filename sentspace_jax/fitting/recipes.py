"""Recipes: presets of objective, solver and decoder."""

import dataclasses
import json
import math
import numbers
import pkgutil
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax

from sentspace_jax.base import LanguageModel, Model, Objective, Solver, is_costly, needs_exact_loss
from sentspace_jax.errors import InputError, check_choice, check_integer, check_not_negative
from sentspace_jax.fitting.description import describe_part
from sentspace_jax.fitting.objectives import Likelihood, Margin
from sentspace_jax.runtime.limits import MAX_BEAM, MAX_STEPS
from sentspace_jax.solvers.conjugate_gradient import ConjugateGradient
from sentspace_jax.solvers.optax_adapter import Adam, OptaxSolver
from sentspace_jax.solvers.polyak import Polyak, SpaceDilation
from sentspace_jax.storage.recipe_record import RecipeRecord, read_recipe

_SOLVERS: dict[str, Solver] = {"polyak": Polyak(), "adam": Adam(), "cg": ConjugateGradient()}
_STRENGTHS = "logit_bias", "norm_penalty", "noise", "softening", "normalization"
# A hinge's pull fades as it nears its lead, so the lead stays ahead of the margin.
_LEAD_PER_MARGIN = 1.25
_START_MARGIN_PER_MARGIN = 2.0
_CORRUPTED_STEPS = 16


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
        if (self.shortlist or self.logit_bias) and needs_exact_loss(self.solver):
            raise InputError(
                "a line search needs a fixed loss: it takes no shortlist or logit bias"
            )

    @property
    def regularizes(self) -> bool:
        """Whether a fit begins with `regularizing_steps`."""
        return bool(self.norm_penalty or self.noise or self.corruption)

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


def make_recipe(
    recipe: str | Recipe = "fast",
    *,
    beam: int | None = None,
    steps: int | None = None,
    objective: str | Objective | None = None,
    solver: str | Solver | optax.GradientTransformation | None = None,
    early_stop: bool | None = None,
    norm_penalty: float | None = None,
    noise: float | None = None,
    margin: float | None = None,
    max_norm: float | None = None,
    corruption: float | None = None,
    model: LanguageModel | Model | None = None,
) -> Recipe:
    """The recipe "fast" or "paper", or one of your own, with the changes that are not None.

    Given the `model` or its network, "fast" takes the settings that suit its cost and its site.
    Given the model itself, it also takes the model's `default_margin`, if there is one.
    An objective or a solver of your own may be named by its import path, as in "mine.Lion".
    `margin` sets `safe_margin`, and a `Margin` objective's lead and `start_margin` move with it.
    `corruption` cuts `regularizing_steps` to 16, if the recipe has no other regulariser.
    """
    if beam is not None:
        check_integer("beam", beam, 1, MAX_BEAM)
    network = model.network if isinstance(model, LanguageModel) else model
    is_fast = isinstance(recipe, str) and recipe == "fast"
    if not isinstance(recipe, Recipe):
        check_choice("recipe", recipe, ("fast", "paper"))
        recipe = _fast(beam or 1, network) if recipe == "fast" else _paper()
    if isinstance(objective, str):
        objectives = {"margin": _margin(beam or recipe.beam), "likelihood": Likelihood()}
        objective = _find_part("objective", objective, objectives)
    if isinstance(solver, str):
        tuned = {"polyak": recipe.solver} if isinstance(recipe.solver, Polyak) else {}
        solver = _find_part("solver", solver, _SOLVERS | tuned)
    given = {
        "beam": beam,
        "steps": steps,
        "objective": objective,
        "solver": solver,
        "early_stop": early_stop,
        "norm_penalty": norm_penalty,
        "noise": noise,
        "max_norm": max_norm,
        "corruption": corruption,
    }
    changes: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if corruption and not (recipe.regularizes or norm_penalty or noise):
        changes["regularizing_steps"] = min(recipe.regularizing_steps, _CORRUPTED_STEPS)
    if needs_exact_loss(solver) or getattr(objective, "needs_all_logits", False):
        changes |= {"shortlist": 0, "logit_bias": 0.0}
        changes |= {"logit_scale": 1.0, "softening": 0.0, "normalization": 0.0}
    recipe = dataclasses.replace(recipe, **changes)
    if margin is None and is_fast and isinstance(model, LanguageModel):
        margin = model.default_margin
    return recipe if margin is None else _with_margin(recipe, margin, network)


def parse_recipe(
    text: str, *, beam: int | None = None, model: LanguageModel | None = None
) -> Recipe:
    """Reads NAME[:OPTION=VALUE]..., as in `paper:solver=adam:rate=0.1:evaluations=300`.

    The options are the fields of `Recipe`, and `rate` for Adam's. `beam` applies unless the text
    has its own. Sweeps and benchmarks measure the model itself, so the recipe keeps the small
    margin of "fast", whatever the model's `default_margin`.
    """
    name, *parts = text.split(":")
    options: dict[str, Any] = {}
    for part in parts:
        option, _, value = part.partition("=")
        check_choice("a recipe's option", option, [*Recipe.__dataclass_fields__, "rate"])
        try:
            options[option] = value if option in ("objective", "solver") else json.loads(value)
        except ValueError as error:
            raise InputError(f"{option} takes a number, true or false, not {value!r}") from error
    if "rate" in options:
        rate = options.pop("rate")
        if options.get("solver") != "adam" or not (isinstance(rate, int | float) and rate > 0):
            raise InputError(f"rate must be a positive number, with solver=adam, in {text!r}")
        options["solver"] = Adam(float(rate))
    linked = "objective", "solver", "early_stop", "norm_penalty", "noise", "corruption"
    chosen = {option: options.pop(option, None) for option in linked}
    beam = options.pop("beam", beam)
    network = None if model is None else model.network
    return dataclasses.replace(make_recipe(name, beam=beam, model=network, **chosen), **options)


def _find_part(role: str, name: str, known: Mapping[str, Any]) -> Any:
    """By its short name, or by the import path of a class or an instance, as in `mine.Lion`."""
    if "." not in name:
        if name not in known:
            choices = f"{', '.join(known)}, or your own as module.Name"
            raise InputError(f"{role} must be one of {choices}, not {name!r}")
        return known[name]
    try:
        found = pkgutil.resolve_name(name)
        return found() if isinstance(found, type) else found
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"cannot make the {role} {name}: {error}") from error


def _margin(beam: int) -> Objective:
    """A beam compares whole sentences, so there a target must also beat its rivals in sum."""
    return Margin() if beam == 1 else Margin(lead=1.5, temperature=0.5)


def _with_margin(recipe: Recipe, margin: float, network: Model | None) -> Recipe:
    check_not_negative("margin", margin)
    objective, start_margin, rise = (
        recipe.objective,
        recipe.start_margin,
        margin - recipe.safe_margin,
    )
    if isinstance(objective, Margin):
        lead = objective.lead + _LEAD_PER_MARGIN * rise
        objective = objective.replace(lead=max(lead, _LEAD_PER_MARGIN * margin))
        if (
            network is not None
            and is_costly(network)
            and not getattr(network, "acts_at_start", False)
        ):
            start_margin = max(0.0, start_margin + _START_MARGIN_PER_MARGIN * rise)
    return dataclasses.replace(
        recipe, objective=objective, safe_margin=float(margin), start_margin=float(start_margin)
    )


def _fast(beam: int, network: Model | None) -> Recipe:
    costly = network is not None and is_costly(network)
    solver = Polyak(share=2.1, longest_step=11.0, momentum=0.42, forgetting=0.08, annealing=0.28)
    surrogate: dict[str, Any] = {"logit_scale": 3.5, "softening": 4.0, "normalization": 1.5}
    if getattr(network, "acts_at_start", False):
        # One position steers all others through attention, which conditions the fit very badly.
        solver = SpaceDilation(share=2.1, longest_step=10.0, momentum=0.42, annealing=0.1)
    elif costly:
        solver = Polyak(
            share=2.1, longest_step=20.0, momentum=0.35, forgetting=0.02, annealing=0.17
        )
        surrogate |= {"logit_scale": 1.0, "softening": 1.0}
    if beam > 1:
        surrogate |= {"logit_scale": 1.0, "softening": 0.6}
    return Recipe(
        objective=_margin(beam),
        solver=solver,
        beam=beam,
        steps=1000,
        early_stop=True,
        precondition=True,
        shortlist=1024 if costly else 384,
        round_length=12 if costly else 6,
        logit_bias=0.0 if beam == 1 else 2.0,
        **surrogate,
    )


def _paper() -> Recipe:
    return Recipe(
        objective=Likelihood(), solver=ConjugateGradient(), beam=5, steps=10_000, early_stop=False
    )
