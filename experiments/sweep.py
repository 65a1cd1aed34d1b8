"""`sentspace sweep`, with flag files and labels. docs/guides/study.md explains it."""

import launching
from absl import flags
from launching import FLAGS

from sentspace_jax.cli import sweeping
from sentspace_jax.cli.options import parse_plan


def run() -> None:
    files = {name: launching.text_file(path) for name, path in launching.named("datasets").items()}
    sweeping.sweep_and_report(FLAGS, launching.named("models"), files, parse_plan(FLAGS.plan))


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "A folder for results; run again to resume.", required=True)
    flags.DEFINE_list("models", "wiki-small", "Each is [LABEL=]MODEL: bundled, a folder or hub id.")
    flags.DEFINE_list("sites", [], "For transformers: each model is run at each of these.")
    flags.DEFINE_list("datasets", None, "Each is [LABEL=]FILE.", required=True)
    flags.DEFINE_list("controls", [], "shuffled, random or both: made from the first data set.")
    launching.define_reading_flags()
    launching.define_grid_flags()
    launching.define_thresholds_flag()
    flags.DEFINE_list("plan", [], "Settings of the execution plan, each as NAME=VALUE.")
    launching.define_overwrite_flag()
    launching.define_host_flags()
    launching.launch(run)
