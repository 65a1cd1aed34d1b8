"""The report of `learn`, which a learned vector's file holds under `fitting["report"]`."""

from typing import Literal

import msgspec

Source = Literal["examples", "preferences", "imitation"]
"""What a vector was learned from."""

# The meanings of a row's loss and of its accuracy.
_MEANINGS = {
    "examples": (
        "nats for each token of the held-out answers",
        "share of those tokens that the model ranks first",
    ),
    "preferences": (
        "the preference loss (DPO) of a held-out pair",
        "share of those pairs whose chosen answer is the likelier",
    ),
    "imitation": (
        "KL from the prompted model, for each token of its held-out answers",
        "share of those tokens that the model ranks first",
    ),
}


class ReportRow(msgspec.Struct, frozen=True):
    """What is measured at one strength of a learned vector.

    Attributes:
        strength: The multiple of the vector. At 0 the model is the plain one.
        loss: The loss on the held-out examples. Its meaning depends on `Report.source`.
        accuracy: The share of held-out tokens that the model ranks first, or of held-out pairs
            whose chosen answer is the likelier.
        kl: KL(plain model || steered model) in nats for each token, on text that the plain model
            sampled and that the vector was not trained on.
        kept_kl: The same on the text that the user asked to keep, or None if there was none.
    """

    strength: float
    loss: float
    accuracy: float
    kl: float
    kept_kl: float | None = None


class Report(msgspec.Struct, frozen=True):
    """What a learned vector gains on held-out examples, and how far it moves the model elsewhere.

    Printing a report gives its table. The held-out examples also chose the vector's size and step,
    so their loss is a little lower than that of new examples would be.

    Attributes:
        source: What the vector was learned from.
        examples: The number of examples that it was trained on.
        held_out: The number of examples that judged it.
        steps: The number of steps that were taken.
        best_step: The step whose vector was kept.
        blocks: The blocks at which the vector is not zero.
        size: Its length relative to the activations that it is added to.
        rows: A row for each of several strengths in ascending order, with 0 and 1 among them.
    """

    source: Source
    examples: int
    held_out: int
    steps: int
    best_step: int
    blocks: tuple[int, ...]
    size: float
    rows: tuple[ReportRow, ...]

    def at(self, strength: float) -> ReportRow:
        """Returns the row of one of the measured strengths, or raises `KeyError`."""
        return {row.strength: row for row in self.rows}[strength]

    def __str__(self) -> str:
        loss, accuracy = _MEANINGS[self.source]
        has_kept = any(row.kept_kl is not None for row in self.rows)
        lines = [
            f"learned from {self.examples:,} examples, and judged on {self.held_out:,} others",
            f"step {self.best_step:,} of {self.steps:,} was kept, with size {self.size:.3g} at "
            f"{_spelled(self.blocks)}",
            "",
            f"strength      loss  accuracy        KL{'   kept KL' if has_kept else ''}",
        ]
        for row in self.rows:
            kept = "" if row.kept_kl is None else f"{row.kept_kl:10.3f}"
            lines.append(
                f"{row.strength:8g}{row.loss:10.3f}{row.accuracy:10.1%}{row.kl:10.3f}{kept}"
            )
        lines += [
            "",
            f"loss      {loss}",
            f"accuracy  {accuracy}",
            "KL        nats for each token by which the model moves on text that it sampled itself",
        ]
        if has_kept:
            lines.append("kept KL   the same on the text to keep, which it was trained on")
        return "\n".join(lines)


def _spelled(blocks: tuple[int, ...]) -> str:
    if len(blocks) < 2:
        return f"block {blocks[0]}" if blocks else "no block"
    if blocks == tuple(range(blocks[0], blocks[-1] + 1)):
        return f"blocks {blocks[0]} to {blocks[-1]}"
    return f"blocks {', '.join(map(str, blocks))}"
