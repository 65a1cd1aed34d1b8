"""The recipes "fast" and "paper", and making a recipe from one of them and some options."""

import dataclasses
import json
import pkgutil
from collections.abc import Mapping
from typing import Any

import optax

from sentspace_jax.base import LanguageModel, Model, Objective, Solver
from sentspace_jax.errors import InputError, check_choice, check_integer, check_not_negative
from sentspace_jax.fit.objectives import Likelihood, Margin
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.fit.solvers.conjugate_gradient import ConjugateGradient
from sentspace_jax.fit.solvers.optax_adapter import Adam
from sentspace_jax.fit.solvers.polyak import Polyak, SpaceDilation
from sentspace_jax.fit.traits import traits_of
from sentspace_jax.limits import MAX_BEAM
from sentspace_jax.models.capabilities import capabilities_of

_SOLVERS: dict[str, Solver] = {"polyak": Polyak(), "adam": Adam(), "cg": ConjugateGradient()}
# A hinge's pull fades as it nears its lead, so the lead stays ahead of the margin.
_LEAD_PER_MARGIN = 1.25
_START_MARGIN_PER_MARGIN = 2.0
_CORRUPTED_STEPS = 16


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
    traits = traits_of(objective, solver)
    if traits.needs_exact_loss or traits.needs_all_logits:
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
            and capabilities_of(network).costly
            and not capabilities_of(network).acts_at_start
        ):
            start_margin = max(0.0, start_margin + _START_MARGIN_PER_MARGIN * rise)
    return dataclasses.replace(
        recipe, objective=objective, safe_margin=float(margin), start_margin=float(start_margin)
    )


def _fast(beam: int, network: Model | None) -> Recipe:
    costly = network is not None and capabilities_of(network).costly
    solver = Polyak(share=2.1, longest_step=11.0, momentum=0.42, forgetting=0.08, annealing=0.28)
    surrogate: dict[str, Any] = {"logit_scale": 3.5, "softening": 4.0, "normalization": 1.5}
    if capabilities_of(network).acts_at_start:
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
