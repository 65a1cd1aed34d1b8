"""Runs any grid of models, dims, data sets and recipes. docs/guides/study.md explains it."""

from dataclasses import replace
from typing import Any

import launching
from absl import flags
from launching import FLAGS
from reporting import format_table

import sentspace_jax as ss
from sentspace_jax.analysis.recoverability import summarize
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep
from sentspace_jax.cli.options import parse_plan
from sentspace_jax.cli.process import is_leader


def run() -> None:
    files, models = launching.named("datasets"), launching.named("models")
    datasets = {name: Dataset(launching.text_file(files[name]), FLAGS.count) for name in files}
    for name, first in list(datasets.items())[:1]:
        datasets |= {f"{name} {kind}": replace(first, kind=kind) for kind in FLAGS.controls}
    dims: list[int | None] = [*launching.numbers("dims", int)] or [None]
    grid = Grid(models=models, datasets=datasets, dims=dims, **launching.grid_options())
    plan = parse_plan(FLAGS.plan)
    ss.enable_compilation_cache()
    if FLAGS.sites:
        at_sites: dict[str, Any] = {}
        for name, source in models.items():
            model = ss.load(source, plan=plan).model
            at_sites |= {f"{name} {site}": ss.load(model, site=site).model for site in FLAGS.sites}
        grid = replace(grid, models=at_sites)
    rows = run_sweep(grid, FLAGS.output, plan=plan, progress=FLAGS.progress)
    if is_leader():
        print(format_table(summarize(rows)))


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "A folder for results; run again to resume.", required=True)
    flags.DEFINE_list("models", "wiki-small", "Each is [LABEL=]MODEL: bundled, a folder or hub id.")
    flags.DEFINE_list("sites", [], "For transformers: each model is run at each of these.")
    flags.DEFINE_list("datasets", None, "Each is [LABEL=]FILE.", required=True)
    flags.DEFINE_list("controls", [], "shuffled, random or both: made from the first data set.")
    launching.define_reading_flags()
    launching.define_grid_flags()
    flags.DEFINE_list("plan", [], "Settings of the execution plan, each as NAME=VALUE.")
    launching.define_host_flags()
    launching.launch(run)
