"""Measures recovery outside the training domain, as in the paper's Figure 3.

It fits in-domain sentences, those of each of --datasets, and two controls: in-domain sentences with
their words shuffled, and random tokens. The tables go to OUTPUT/results/domains.*.csv.
"""

import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching, studying
from common.launching import FLAGS
from common.reporting import Tables
from sentspace_jax.analysis.sweep import Dataset
from sentspace_jax.text.digest import digest_files


def run() -> Tables:
    """Runs one sweep over the in-domain text, the other domains and the controls."""
    files = launching.named("datasets")
    taken = files.keys() & {"in-domain", "shuffled", "random"}
    if taken:
        raise ss.InputError(f"the name {min(taken)} is taken by one of the study's own data sets")
    digest_files(list(files.values()))  # refuses a bad file before the corpus is prepared
    datasets = {"in-domain": studying.held_out(FLAGS.in_domain, FLAGS.count)}
    datasets |= {name: Dataset(path, FLAGS.count) for name, path in files.items()}
    for control in ("shuffled", "random"):
        datasets[control] = studying.held_out(FLAGS.in_domain, FLAGS.count, control)
    return studying.sweep("domains", datasets=datasets).tables


if __name__ == "__main__":
    flags.DEFINE_list(
        "datasets",
        None,
        "The files of out-of-domain sentences, each as [LABEL=]FILE.",
        required=True,
    )
    studying.launch("domains", run)
