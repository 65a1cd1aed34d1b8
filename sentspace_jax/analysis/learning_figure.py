"""Draws the report of a learned steering vector, and recognises a file that holds that figure."""

from pathlib import Path

import msgspec

from sentspace_jax.analysis.plotting import Figure, lighten, new_figure, save_figure
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.learning_report import Report
from sentspace_jax.storage.records import digest
from sentspace_jax.text.display import counted

__all__ = ["draw_report"]

_FROM_TEACHER = "KL from the prompted model\n(nats per token)"
# For each source: what an example is, and the vertical axes of the loss and of the accuracy.
_LABELS = {
    "examples": ("example", "Nats per token", "Tokens ranked first (%)"),
    "preferences": ("pair", "Preference loss (DPO)", "Pairs ranked rightly (%)"),
    "imitation": ("prompt", _FROM_TEACHER, "Tokens ranked first (%)"),
}


def draw_report(report: Report) -> Figure:
    """Draws the held-out loss, the held-out accuracy and the KL divergence against the strength.

    Args:
        report: The `report` of a vector from `learn`.

    Returns:
        A matplotlib figure with three panels, in which a dotted line marks the learned strength.
    """
    rows = report.rows
    strengths = [row.strength for row in rows]
    noun, loss_label, accuracy_label = _LABELS[report.source]
    figure = new_figure(3, 1.5)
    figure.suptitle(
        f"A steering vector learned from {counted(report.examples, noun)}, "
        f"and judged on {report.held_out:,} held out"
    )
    loss, accuracy, divergence = figure.subplots(1, 3)
    loss.plot(strengths, [row.loss for row in rows], "o-")
    loss.set(title="Held-out loss\n(lower is better)", ylabel=loss_label)
    accuracy.plot(strengths, [100 * row.accuracy for row in rows], "o-")
    accuracy.set(title="Held-out accuracy\n(higher is better)", ylabel=accuracy_label)
    divergence.plot(strengths, [row.kl for row in rows], "o-C1", label="The model's own text")
    if rows[0].kept_kl is not None:
        divergence.plot(strengths, [row.kept_kl for row in rows], "s--C2", label="Text to keep")
        divergence.legend(loc="upper left", frameon=False)
    divergence.set(
        title="Change on other text\n(lower is better)",
        ylabel="KL from the plain model\n(nats per token)",
    )

    names = {0.0: "0\nno vector", 1.0: "1\nas learned"}
    ticks = [names.get(strength, f"{strength:g}") for strength in strengths]
    for panel in (loss, accuracy, divergence):
        panel.set_xticks(strengths, ticks)
        panel.axvline(1, color="grey", linestyle=":")
        top = 100 if panel is accuracy else panel.dataLim.ymax or 1
        # The margins leave room for whole markers at both ends of the range.
        panel.set(xlabel="Strength", ylim=(-0.04 * top, 1.04 * top))
        lighten(panel)
    return figure


def save_report(report: Report, path: PathLike) -> None:
    """Writes the figure to a path that the caller has checked, with a mark that `shows` finds."""
    save_figure(draw_report(report), path, keywords=_mark(report))


def shows(path: PathLike, report: Report) -> bool:
    """Tells whether `save_report` wrote this file for this very report."""
    # PNG, SVG and PDF all hold their keywords as plain text.
    return Path(path).is_file() and _mark(report).encode() in Path(path).read_bytes()


def _mark(report: Report) -> str:
    return f"sentspace-report-{digest(msgspec.to_builtins(report))}"
