"""Compares conjugate gradients (CG) with Adam at equal cost, as in the paper's Section 4.

Adam runs at the paper's learning rate of 1e-4, and at a tuned rate. The rate is tuned for each
model and dim, at the first of --beams, on the held-out part of the corpus that is not reported. The
tables are written to OUTPUT/results/optimizers.*.csv.
"""

import sys
from pathlib import Path
from typing import Any

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching, studying
from common.launching import FLAGS
from common.reporting import Table, Tables


def run() -> Tables:
    """Tunes Adam's rate, and then runs CG, both Adams and --recipes on the reported sentences."""
    cg = f"paper:steps={FLAGS.evaluations}:evaluations={FLAGS.evaluations}"
    adam = f"{cg}:solver=adam:rate="
    candidates = {f"{rate:g}": f"{adam}{rate}" for rate in launching.numbers("rates", float)}
    others = launching.named("recipes")
    part = "test" if FLAGS.in_domain == "dev" else "dev"
    datasets = {part: studying.held_out(part, FLAGS.tuning_count)}
    once: dict[str, Any] = {
        "inits": 1,
        "projections": 1,
        "beams": launching.numbers("beams", int)[:1],
    }
    trial = studying.sweep("optimizers-tuning", datasets=datasets, recipes=candidates, **once)
    tuning = trial.tables["summary"]
    # Where BLEU ties, as it does at 100, the smaller rate is the safer choice.
    ranked = tuning.assign(rate=tuning["recipe"].astype(float))
    ranked = ranked.sort_values(["bleu", "rate"], ascending=[False, True])
    summary, rows = [], []
    for best in ranked.drop_duplicates(["model", "dim"]).sort_index().itertuples():
        recipes = {"cg": cg, "adam 1e-4": f"{adam}1e-4", "adam tuned": candidates[best.recipe]}
        name = f"optimizers-{best.model.replace(':', '-')}-{best.dim}"
        found = studying.sweep(name, {best.model: [best.dim]}, recipes=recipes | others)
        summary += found.tables["summary"].assign(tuned_rate=best.rate).to_dict("records")
        rows += found.rows
    return {"summary": Table(summary), "tuning": tuning} | studying.compare(rows)


if __name__ == "__main__":
    flags.DEFINE_integer(
        "evaluations",
        1000,
        "The forward and backward passes that each optimizer gets for a sentence.",
    )
    flags.DEFINE_integer(
        "tuning_count", 20, "The number of sentences on which Adam's learning rate is chosen."
    )
    flags.DEFINE_list(
        "rates", "0.003,0.01,0.03,0.1,0.3", "The learning rates at which Adam is tried."
    )
    studying.launch("optimizers", run)
