"""The recipe, which says what a fit computes, and the one declaration of each of its options.

`make_recipe`, `parse_recipe`, `SentenceSpace.encode` and the command's flags all take their options
from `OPTIONS`. To add an option, declare a field of `Recipe` here and store it in `RecipeRecord`.
If the option does not go with another, say so in `ruled_out`.

The command's `--help` reads this module, so JAX and NumPy are imported only inside methods.
"""

import dataclasses
import inspect
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.fit.option import (
    BOOLEAN,
    FINITE,
    FUNCTION,
    NOT_NEGATIVE,
    POSITIVE,
    SHARE,
    Option,
    check_options,
    integers,
    option,
    options_of,
    parts_with,
)
from sentspace_jax.fit.traits import Traits, traits_of
from sentspace_jax.limits import MAX_BEAM, MAX_STEPS
from sentspace_jax.storage.recipe_record import RecipeRecord, read_recipe

if TYPE_CHECKING:
    from sentspace_jax.base import Objective, Solver
    from sentspace_jax.fit.penalty import PenaltyFunction


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """What a fit computes: the loss, the solver that lowers it, and when the search stops.

    A fit is the search for one vector z. A token's lead is its logit minus the best other logit,
    and the tokens with those other logits are its rivals. An evaluation is one forward and backward
    pass. A text is recovered if decoding z gives it back.

    Get a recipe from `make_recipe`, which tunes it for the model and the beam width.
    `dataclasses.replace` then changes single fields, and retunes nothing.

    Raises:
        InputError: A field's value is not allowed, or two fields do not go together.
    """

    # The search, and when it ends.
    objective: "Objective" = option(  # noqa: RUF009 (it makes a field)
        "The loss to minimise. By name it is margin (a hinge on each token's lead), likelihood "
        "(the paper's), or your own as module.Name.",
        parts_with("__call__"),
        flag="--objective NAME",
    )
    penalty: "PenaltyFunction | None" = option(  # noqa: RUF009 (it makes a field)
        "A JAX function from the vector z [dim] to a number, which is added to the loss once for "
        "each vector. By default there is none.",
        FUNCTION,
        default=None,
    )
    solver: "Solver" = option(  # noqa: RUF009 (it makes a field)
        "The optimiser. By name it is polyak (momentum with Polyak's step size), adam, cg "
        "(conjugate gradient), or your own as module.Name, which may be an optax optimiser.",
        parts_with("step"),
        flag="--solver NAME",
    )
    beam: int = option(
        "The width of the beam search that must give the text back. Width 1 is greedy decoding.",
        integers(1, MAX_BEAM),
        flag="--beam N",
    )
    steps: int = option(
        "The most steps that the solver may take for one text.",
        integers(0, MAX_STEPS),
        flag="--steps N",
    )
    evaluations: int | None = option(
        "The most evaluations that the solver may ask for. Unlike steps, it counts the trials of a "
        "line search. None sets no such cap.",
        integers(1, MAX_STEPS),
        default=None,
    )
    early_stop: bool = option(
        "Whether a fit stops as soon as its text is recovered with enough lead, instead of going "
        "on until the solver converges.",
        BOOLEAN,
        flag="--early-stop",
    )
    safe_margin: float = option(
        "The lead, in logits, that every token must have before a fit stops early, so that "
        "rounding cannot change the decoded text.",
        FINITE,
        default=0.1,
    )
    start_margin: float = option(
        "How much lead beyond safe_margin the two tokens after the start token must have.",
        NOT_NEGATIVE,
        default=0.0,
    )
    max_size: float | None = option(
        "A cap on the vector's length relative to the activations that it is added to, so that "
        "0.5 is half their typical length on any model. By default there is no cap.",
        POSITIVE,
        default=None,
        flag="--max-size X",
    )
    max_norm: float | None = option(
        "A cap on the vector's Euclidean length, whose effect depends on the model and the site. "
        "Prefer a cap on the size. By default there is no cap.",
        POSITIVE,
        default=None,
        flag="--max-norm X",
    )

    # Ways to reach the text with less work.
    start_scale: float = option(
        "The standard deviation of the numbers in a fit's random start. By default it is 0.01. "
        "At 200 a prefix holds much longer texts, but cannot be scaled or edited.",
        POSITIVE,
        default=0.01,
        flag="--start-scale X",
    )
    precondition: bool = option(
        "Whether the solver works in coordinates in which every direction moves the logits about "
        "equally far.",
        BOOLEAN,
        default=False,
    )
    shortlist: int = option(
        "The number of tokens whose logits most evaluations compute, in place of the whole "
        "vocabulary. At 0, every evaluation computes all logits.",
        integers(0),
        default=0,
    )
    round_length: int = option(
        "The most evaluations that one shortlist serves before it is made again.",
        integers(1),
        default=4,
    )
    logit_bias: float = option(
        "How much the loss adds to a rival's logit each time that a beam search leaves the text "
        "through that rival.",
        NOT_NEGATIVE,
        default=0.0,
    )

    # The surrogate gradient, which the solver gets in place of the true one. See `surrogate.py`.
    logit_scale: float = option(
        "The solver aims only 1 / logit_scale of the way from safe_margin to the lead that the "
        "objective asks for.",
        POSITIVE,
        default=1.0,
    )
    logit_scale_warmup: int = option(
        "The number of first steps over which the logit scale rises from 1 to logit_scale.",
        integers(0),
        default=0,
    )
    softening: float = option(
        "How much more widely a token's gradient spreads over its rivals, for each logit by which "
        "the token is behind.",
        NOT_NEGATIVE,
        default=0.0,
    )
    normalization: float = option(
        "A token's loss is divided by this power of how strongly its lead responds to the "
        "network's last features, so that a token which is hard to move counts for more.",
        NOT_NEGATIVE,
        default=0.0,
    )

    # The regularisers, which move the start before the solver begins. See `regularizer.py`.
    norm_penalty: float = option(
        "The weight of a penalty on the vector's squared length, during a fit's first steps.",
        NOT_NEGATIVE,
        default=0.0,
        flag="--norm-penalty X",
    )
    noise: float = option(
        "The size of Gaussian noise on the vector during a fit's first steps. Noise of size 1 "
        "moves a logit by about 1.",
        NOT_NEGATIVE,
        default=0.0,
        flag="--noise X",
    )
    corruption: float = option(
        "The share of input tokens, such as 0.3, that are replaced at random during a fit's first "
        "steps.",
        SHARE,
        default=0.0,
        flag="--corruption P",
    )
    regularizing_steps: int = option(
        "The number of first steps that norm_penalty, noise and corruption apply to. The solver's "
        "own steps follow them.",
        integers(1, 100_000),
        default=80,
    )

    def __post_init__(self) -> None:
        import optax

        from sentspace_jax.fit.solvers.optax_adapter import OptaxSolver

        if isinstance(self.solver, optax.GradientTransformation):
            object.__setattr__(self, "solver", OptaxSolver(self.solver))
        check_options(self)
        for name, reason in self._ruled_out.refused.items():
            if getattr(self, name):
                raise InputError(reason)

    @property
    def regularizes(self) -> bool:
        """Whether any regulariser is on, so that a fit begins with `regularizing_steps`."""
        return any(getattr(self, name) for name in REGULARIZERS)

    @property
    def traits(self) -> Traits:
        """What the objective and the solver say of themselves, which decides their shortcuts."""
        return traits_of(self.objective, self.solver)

    @property
    def _ruled_out(self) -> "RuledOut":
        return ruled_out(self.traits, self.early_stop, self.penalty is not None)

    def effective(self) -> "Recipe":
        """Returns the recipe that a fit really follows, with unsuitable shortcuts switched off."""
        return dataclasses.replace(self, **switched_off(self._ruled_out.ignored))

    def record(self, dim: int | None = None) -> RecipeRecord:
        """Describes the recipe in plain values, which files store and resumed jobs compare.

        Args:
            dim: The size of the vectors. A penalty, or a solver of the user's own, is described
                partly by a trial run, and may work at only this size.

        Returns:
            A record that differs whenever the recipe would fit differently.
        """
        import numpy as np

        from sentspace_jax.fit.description import describe_part, describe_penalty

        fields: dict[str, Any] = {}
        for field in dataclasses.fields(Recipe):
            value = getattr(self, field.name)
            if field.name in ("objective", "solver"):
                fields[field.name] = type(value).__name__
                fields[f"{field.name}_settings"] = describe_part(field.name, value, dim)
            elif field.name == "penalty":
                fields[field.name] = None if value is None else describe_penalty(value, dim)
            else:
                fields[field.name] = np.asarray(value).tolist()
        if not self.regularizes:
            # The number is unused, so a new default for it must not make a saved job look changed.
            fields["regularizing_steps"] = None
        return read_recipe(fields, "this job")


# `margin` is the one option that is no field, because it sets several fields together.
OPTIONS: dict[str, Option] = options_of(Recipe) | {
    "margin": Option(
        "The lead, in logits, that every token must have before a fit stops early. "
        "By default it is 0.1, or in the fast recipe 1 for a half-precision transformer "
        "and at least 2 for a quantised GGUF file.",
        NOT_NEGATIVE,
        flag="--margin M",
    )
}

REGULARIZERS = ("norm_penalty", "noise", "corruption")
# These make the loss itself differ from one evaluation to the next.
_CHANGING_THE_LOSS = ("shortlist", "logit_bias")
_SURROGATE = ("logit_scale", "logit_scale_warmup", "softening", "normalization")


class RuledOut(NamedTuple):
    """The fields that cannot be on beside some objective, solver, `early_stop` and penalty.

    Attributes:
        refused: The fields that make a `Recipe` raise an error if they are on, with its message.
        ignored: The fields that may be on, and that a fit takes as off.
        cleared: The fields that `make_recipe` switches off when it puts that objective or solver
            into a recipe, because their values were tuned for other parts.
    """

    refused: dict[str, str]
    ignored: set[str]
    cleared: set[str]


def ruled_out(traits: Traits, early_stop: bool, has_penalty: bool = False) -> RuledOut:
    """Applies every rule about which options go together.

    Args:
        traits: What the objective and the solver say of themselves.
        early_stop: Whether a fit stops as soon as its text is recovered.
        has_penalty: Whether a penalty on z is added to the loss.

    Returns:
        The fields that cannot be on, sorted by what happens if they are.
    """
    refused: dict[str, str] = {}
    ignored: set[str] = set()
    cleared: set[str] = set()
    if not early_stop:
        reason = "corruption, norm_penalty and noise need early_stop, or the solver undoes them"
        refused |= dict.fromkeys(REGULARIZERS, reason)
        # A fit that does not stop early aims at the objective's whole lead.
        ignored.update(("logit_scale", "logit_scale_warmup"))
    if traits.needs_exact_loss:
        reason = "a line search needs a fixed loss: it takes no shortlist or logit bias"
        refused |= dict.fromkeys(_CHANGING_THE_LOSS, reason)
        ignored.update(_SURROGATE)
        cleared.update(_CHANGING_THE_LOSS, _SURROGATE)
    if traits.needs_all_logits:
        ignored.update(_CHANGING_THE_LOSS)
        cleared.update(_CHANGING_THE_LOSS, _SURROGATE)
    if traits.aims_at_zero:
        refused["penalty"] = (
            "Polyak's step size needs a loss that can reach zero, so it takes no penalty: "
            "choose the solver cg or adam"
        )
    # The surrogate rescales the objective, which would change what a penalty's weight means.
    if has_penalty or not traits.takes_surrogate:
        ignored.update(_SURROGATE)
    return RuledOut(refused, ignored, cleared)


def switched_off(names: Iterable[str]) -> dict[str, Any]:
    """Returns the value at which each of these fields does nothing, which is its default."""
    return {name: getattr(Recipe, name) for name in names}


def _with_attributes(docstring: str) -> str:
    """Adds the meaning of each field to the docstring of `Recipe`, so that `help` shows them."""
    lines = [inspect.cleandoc(docstring), "", "Attributes:"]
    for name, declared in options_of(Recipe).items():
        entry = f"{name}: {declared.meaning}"
        lines += textwrap.wrap(entry, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join(lines)


Recipe.__doc__ = _with_attributes(Recipe.__doc__ or "")
