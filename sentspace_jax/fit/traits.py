"""What an objective and a solver say of themselves, through their optional class attributes."""

from typing import NamedTuple

from sentspace_jax.models.capabilities import declares


class Traits(NamedTuple):
    """The optional attributes of an objective and a solver, which decide the shortcuts of a fit.

    Attributes:
        needs_all_logits: The objective depends on the whole vocabulary, as the likelihood does. It
            gets no shortlist and no logit bias.
        tokenwise: The objective's loss at a position depends only on that position's logits, so
            positions can be regrouped into tiles.
        takes_surrogate: The objective is a hinge on differences of logits, so the solver may be
            given the surrogate gradient in place of the true one.
        needs_exact_loss: The solver compares losses, as a line search does. It gets no shortlist,
            logit bias, surrogate gradient or lower precision.
        aims_at_zero: The solver sizes its steps on the premise that the least loss is zero, as
            Polyak's does. It takes no penalty.
    """

    needs_all_logits: bool
    tokenwise: bool
    takes_surrogate: bool
    needs_exact_loss: bool
    aims_at_zero: bool


def is_tokenwise(objective: object) -> bool:
    """Tells whether an objective may be given any selection of a sentence's positions."""
    return declares(objective, "tokenwise", about=("__call__",))


def traits_of(objective: object, solver: object) -> Traits:
    """Reads the optional attributes of a `base.Objective` and a `base.Solver`."""
    return Traits(
        needs_all_logits=getattr(objective, "needs_all_logits", False),
        tokenwise=is_tokenwise(objective),
        takes_surrogate=declares(objective, "takes_surrogate", about=("__call__",)),
        needs_exact_loss=getattr(solver, "needs_exact_loss", False),
        aims_at_zero=getattr(solver, "aims_at_zero", False),
    )
