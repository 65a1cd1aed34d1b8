"""Draws the report of a learned steering vector."""

from sentspace_jax.analysis.plotting import Figure, lighten, new_figure
from sentspace_jax.storage.learning_report import Report

__all__ = ["draw_report"]


def draw_report(report: Report) -> Figure:
    """Draws the held-out loss, the held-out accuracy and the KL divergence against the strength.

    Args:
        report: The `report` of a vector from `learn`.

    Returns:
        A matplotlib figure with three panels, in which a dotted line marks the learned strength.
    """
    rows = report.rows
    strengths = [row.strength for row in rows]
    figure = new_figure(2.6, 1)
    loss, accuracy, divergence = figure.subplots(1, 3)
    loss.plot(strengths, [row.loss for row in rows], "o-")
    loss.set(title="Held-out loss", ylabel="Nats")
    accuracy.plot(strengths, [100 * row.accuracy for row in rows], "o-")
    unit = "pairs" if report.source == "preferences" else "tokens"
    accuracy.set(title="Held-out accuracy", ylabel=f"Percent of {unit}")
    divergence.plot(strengths, [row.kl for row in rows], "o-", label="The model's own text")
    if rows[0].kept_kl is not None:
        divergence.plot(strengths, [row.kept_kl for row in rows], "o-", label="The text to keep")
    divergence.set(title="KL from the plain model", ylabel="Nats for each token")
    divergence.legend(frameon=False)
    for panel in (loss, accuracy, divergence):
        panel.set(xlabel="Strength", xticks=strengths, ylim=(0, None))
        panel.axvline(1, color="grey", linestyle=":")
        lighten(panel)
    return figure
