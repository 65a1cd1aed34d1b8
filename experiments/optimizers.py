"""CG against Adam, at the paper's rate and at a tuned one, with equal evaluations.

The rate is tuned for each model and dim, on sentences of the held-out part that is not reported.
"""

import launching
import studying
from absl import flags
from launching import FLAGS
from reporting import Table, Tables


def run() -> Tables:
    cg = f"paper:steps={FLAGS.evaluations}:evaluations={FLAGS.evaluations}"
    adam = f"{cg}:solver=adam:rate="
    candidates = {f"{rate:g}": f"{adam}{rate}" for rate in launching.numbers("rates", float)}
    others = launching.named("recipes")
    part = "test" if FLAGS.in_domain == "dev" else "dev"
    datasets = {part: studying.held_out(part, FLAGS.tuning_count)}
    tuning = studying.sweep(
        "optimizers-tuning", datasets=datasets, recipes=candidates, inits=1, projections=1
    ).tables["summary"]
    # Where BLEU ties, as it does at 100, the smaller rate is the safer.
    ranked = tuning.assign(rate=tuning["recipe"].astype(float))
    ranked = ranked.sort_values(["bleu", "rate"], ascending=[False, True])
    rows = []
    for best in ranked.drop_duplicates(["model", "dim"]).sort_index().itertuples():
        recipes = {"cg": cg, "adam 1e-4": f"{adam}1e-4", "adam tuned": candidates[best.recipe]}
        name = f"optimizers-{best.model.replace(':', '-')}-{best.dim}"
        tables = studying.sweep(name, {best.model: [best.dim]}, recipes=recipes | others).tables
        rows += tables["summary"].assign(tuned_rate=best.rate).to_dict("records")
    return {"summary": Table(rows), "tuning": tuning}


if __name__ == "__main__":
    flags.DEFINE_integer("evaluations", 1000, "For each sentence and optimizer.")
    flags.DEFINE_integer("tuning_count", 20, "Sentences on which the rate is chosen.")
    flags.DEFINE_list("rates", "0.003,0.01,0.03,0.1,0.3", "The rates that Adam is tried at.")
    studying.launch("optimizers", run)
