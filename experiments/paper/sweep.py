"""Fits a sample of sentences under every combination of settings, and reports their recovery.

This is `sentspace sweep` with flag files, and with labels for models and data sets. It needs no
training corpus. docs/guides/study.md explains the settings and the output.
"""

import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.launching import FLAGS
from sentspace_jax.cli import sweeping
from sentspace_jax.cli.options import parse_plan


def run() -> None:
    """Runs or resumes the sweep, and prints its report."""
    files = {name: launching.text_file(path) for name, path in launching.named("datasets").items()}
    sweeping.sweep_and_report(FLAGS, launching.named("models"), files, parse_plan(FLAGS.plan))


if __name__ == "__main__":
    launching.define_output_flag()
    flags.DEFINE_list(
        "models",
        "wiki-small",
        "The models, each as [LABEL=]MODEL, where MODEL is a bundled model's name, a folder or "
        "a Hugging Face id.",
    )
    flags.DEFINE_list(
        "sites",
        [],
        "For transformers: the places where the vector enters. Each model is run at each site.",
    )
    flags.DEFINE_list(
        "datasets", None, "The files of sentences, each as [LABEL=]FILE.", required=True
    )
    flags.DEFINE_list(
        "controls",
        [],
        "Control data sets made from the first data set: shuffled (its words in random order), "
        "random (random tokens of the same lengths), or both.",
    )
    launching.define_reading_flags()
    launching.define_grid_flags()
    launching.define_thresholds_flag()
    launching.define_plan_flag()
    launching.define_overwrite_flag()
    launching.define_host_flags()
    launching.launch(run)
