"""Runs any grid of models, dims, data sets and recipes. docs/sweeps.md explains it."""

import dataclasses

import launching
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax.analysis.recoverability import summarize
from sentspace_jax.analysis.study.tables import format_table
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep

flags.DEFINE_string("output", None, "A folder for the results; run again to resume.", required=True)
flags.DEFINE_list("models", "wiki-small", "Each is [LABEL=]MODEL: bundled, a folder or a hub id.")
flags.DEFINE_list("sites", [], "For transformers: each model is run at each of these.")
flags.DEFINE_list("datasets", None, "Each is [LABEL=]FILE.", required=True)
flags.DEFINE_list("controls", [], "shuffled, random or both: made from the first data set.")
launching.define_reading_flags()
launching.define_grid_flags()
launching.define_plan_flag()
launching.define_host_flags()


def run() -> None:
    datasets = {
        name: Dataset(launching.text_file(path), FLAGS.count)
        for name, path in launching.named("datasets").items()
    }
    for name, first in list(datasets.items())[:1]:
        datasets |= {
            f"{name} {kind}": Dataset(first.path, first.count, kind) for kind in FLAGS.controls
        }
    grid = Grid(
        models=launching.named("models"),
        datasets=datasets,
        dims=[*launching.numbers("dims", int)] or [None],
        **launching.grid_options(),
    )
    leader = launching.join_hosts()
    if FLAGS.sites:
        loaded = {
            name: ss.load(model, plan=launching.plan()).model for name, model in grid.models.items()
        }
        models = {
            f"{name} {site}": ss.load(model, site=site).model
            for name, model in loaded.items()
            for site in FLAGS.sites
        }
        grid = dataclasses.replace(grid, models=models)
    rows = run_sweep(grid, FLAGS.output, plan=launching.plan(), progress=FLAGS.progress)
    if leader:
        print(format_table(summarize(rows)))


if __name__ == "__main__":
    launching.launch(run)
