"""Figure 3: other domains, shuffled words and random tokens, beside in-domain text."""

import launching
import studying
from absl import flags
from launching import FLAGS
from reporting import Tables

import sentspace_jax as ss
from sentspace_jax.analysis.sweep import Dataset
from sentspace_jax.text.digest import digest_files


def run() -> Tables:
    files = launching.named("datasets")
    if taken := files.keys() & {"in-domain", "shuffled", "random"}:
        raise ss.InputError(f"the name {min(taken)} is taken by one of the study's own data sets")
    digest_files(list(files.values()))  # refuses a bad file before the corpus is prepared
    datasets = {"in-domain": studying.held_out(FLAGS.in_domain, FLAGS.count)}
    datasets |= {name: Dataset(path, FLAGS.count) for name, path in files.items()}
    for control in ("shuffled", "random"):
        datasets[control] = studying.held_out(FLAGS.in_domain, FLAGS.count, control)
    return studying.sweep("domains", datasets=datasets).tables


if __name__ == "__main__":
    flags.DEFINE_list("datasets", None, "Out-of-domain text, each [LABEL=]FILE.", required=True)
    studying.launch("domains", run)
