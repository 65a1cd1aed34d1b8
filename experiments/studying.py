"""What the launchers of the paper's experiments share: the corpus, the models and the design."""

import glob
from collections.abc import Callable
from pathlib import Path

import launching
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax.analysis.study.experiments import Design
from sentspace_jax.analysis.study.tables import Tables, format_table
from sentspace_jax.analysis.study.workspace import Workspace

_PREPARATION = "splitter", "merges", "dev_share", "test_share", "dev_from", "test_from"
_TRAINING = "schedule", "epochs", "batch_size", "learning_rate"

flags.DEFINE_string("output", None, "The study's folder, shared by all.", required=True)
flags.DEFINE_list("corpus", None, "Files or patterns of raw documents.", required=True)
flags.DEFINE_string("dev", None, "Dev documents, instead of a split of the corpus.")
flags.DEFINE_string("test", None, "Test documents, with --dev.")
flags.DEFINE_string("splitter", "auto", "As for `sentspace prepare`.")
flags.DEFINE_integer("merges", 20_000, "As for `sentspace prepare`.")
flags.DEFINE_float("dev_share", 0.01, "As for `sentspace prepare`.")
flags.DEFINE_float("test_share", 0.01, "As for `sentspace prepare`.")
flags.DEFINE_string("dev_from", None, "As for `sentspace prepare`.")
flags.DEFINE_string("test_from", None, "As for `sentspace prepare`.")
flags.DEFINE_bool("skip_malformed", False, "As for `sentspace prepare`.")
flags.DEFINE_string("schedule", "fast", "As for `sentspace train`.")
flags.DEFINE_integer("epochs", None, "As for `sentspace train`.")
flags.DEFINE_integer("batch_size", None, "As for `sentspace train`.")
flags.DEFINE_float("learning_rate", None, "As for `sentspace train`.")
flags.DEFINE_list("snapshots", "0,10,30", "Percentages of training at which models are kept.")
flags.DEFINE_enum("in_domain", "dev", ["dev", "test"], "Where in-domain sentences come from.")
flags.DEFINE_list("models", None, "Each is SIZE:SENTENCES[@DIM+DIM...].", required=True)
flags.DEFINE_integer("length_step", 10, "The width of a bin of lengths.", lower_bound=1)
launching.define_reading_flags()
launching.define_grid_flags()
launching.define_host_flags()


def launch(experiment: Callable[[Workspace, Design], Tables]) -> None:
    """Runs one experiment, and prints its main tables."""

    def run() -> None:
        workspace, design = _workspace(), _design()
        leader = launching.join_hosts()
        tables = experiment(workspace, design)
        for name in ("summary", "effective_dimension"):
            if leader and name in tables:
                print(format_table(tables[name]), end="\n\n")

    launching.launch(run)


def _workspace() -> Workspace:
    preparation = {name: getattr(FLAGS, name) for name in (*_PREPARATION, "skip_malformed")}
    # A pattern that matches nothing stays, for the reader to name in its error.
    paths = [path for entry in FLAGS.corpus for path in sorted(glob.glob(entry)) or [entry]]  # noqa: PTH207
    return Workspace(
        folder=Path(FLAGS.output),
        files=list(map(launching.text_file, paths)),
        dev=FLAGS.dev and launching.text_file(FLAGS.dev),
        test=FLAGS.test and launching.text_file(FLAGS.test),
        preparation=ss.PreparationSettings(**preparation),
        training={name: FLAGS[name].value for name in _TRAINING},
        snapshots=launching.numbers("snapshots", int),
        in_domain=FLAGS.in_domain,
        progress=FLAGS.progress,
    )


def _design() -> Design:
    dims: dict[str, list[int | None]] = {}
    for entry in FLAGS.models:
        name, _, own = entry.partition("@")
        listed = launching.numbers("models", int, own.split("+")) if own else []
        dims.setdefault(name, []).extend([*(listed or launching.numbers("dims", int))] or [None])
    return Design(
        dims=dims, count=FLAGS.count, grid=launching.grid_options(), length_step=FLAGS.length_step
    )
