"""What the experiments of the paper's study share: their flags, corpus, models and sweeps.

All experiments of a study use one output folder. The corpus is prepared, and a model is trained,
when an experiment first needs it, and later experiments reuse it. See docs/guides/study.md.
"""

import contextlib
import dataclasses
import functools
import glob
import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from absl import flags

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from common.reporting import Table, Tables, format_table, write_tables
from sentspace_jax.analysis.recoverability import summarize
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep
from sentspace_jax.cli import sweeping
from sentspace_jax.corpus.folder import PreparedCorpus, original_name
from sentspace_jax.jobs import hosts
from sentspace_jax.models.injection import check_dim
from sentspace_jax.storage.files import MODEL_FILES
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.outputs import OVERWRITE_ADVICE, check_folder_output
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.digest import digest_files
from sentspace_jax.training.settings import PRESETS

# A launcher shows only the notices of loggers under the library's name.
logger = logging.getLogger("sentspace_jax.study")

Dims = dict[str, list[int | None]]
"""The sizes of z to try for each model, by the model's name. None stands for its own size."""

_NAME = re.compile(rf"({'|'.join(PRESETS)}|[1-9]\d*):([1-9]\d*)([kM]?)(?::(\d+)%)?", re.ASCII)
_PREPARATION = "splitter", "merges", "dev_share", "test_share", "dev_from", "test_from"
_TRAINING = "schedule", "epochs", "batch_size", "learning_rate"


def launch(name: str, experiment: Callable[[], Tables]) -> None:
    """Defines the study's flags, runs an experiment, saves its tables and prints the main ones.

    Args:
        name: The experiment's name. Its tables are saved as OUTPUT/results/NAME.TABLE.csv.
        experiment: Runs the experiment and returns its tables.
    """
    launching.define_output_flag("The study's folder, which all its experiments share.")
    flags.DEFINE_list(
        "corpus",
        None,
        "The files of raw documents to train on, or glob patterns for them.",
        required=True,
    )
    flags.DEFINE_string(
        "dev", None, "A file of dev documents, used instead of a split of the corpus."
    )
    flags.DEFINE_string("test", None, "With --dev: a file of test documents.")
    flags.DEFINE_string(
        "splitter", "auto", "How documents are split into sentences, as for `sentspace prepare`."
    )
    flags.DEFINE_integer("merges", 20_000, "The number of BPE merges in the vocabulary.")
    flags.DEFINE_float(
        "dev_share", 0.01, "The share of the corpus that is held out as its dev part."
    )
    flags.DEFINE_float(
        "test_share", 0.01, "The share of the corpus that is held out as its test part."
    )
    flags.DEFINE_string(
        "dev_from",
        None,
        "Split by date instead: the date at which the dev part begins, such as 2010-11.",
    )
    flags.DEFINE_string(
        "test_from", None, "With --dev_from: the date at which the test part begins."
    )
    flags.DEFINE_bool(
        "skip_malformed",
        False,
        "Skip malformed input instead of refusing it, as for `sentspace prepare`.",
    )
    flags.DEFINE_string("schedule", "fast", "The training schedule, as for `sentspace train`.")
    flags.DEFINE_integer(
        "epochs", None, "The number of training epochs; by default the schedule's."
    )
    flags.DEFINE_integer(
        "batch_size",
        None,
        "The number of sentences in a training batch; by default the schedule's.",
    )
    flags.DEFINE_float(
        "learning_rate", None, "The learning rate of training; by default the schedule's."
    )
    flags.DEFINE_list(
        "snapshots", "0,10,30", "The percentages of training at which a copy of each model is kept."
    )
    flags.DEFINE_enum(
        "in_domain",
        "dev",
        ["dev", "test"],
        "The held-out part of the corpus from which in-domain sentences are drawn.",
    )
    flags.DEFINE_list(
        "models",
        None,
        "The LSTMs to train and measure, each as SIZE:SENTENCES[@DIM+DIM...]. SIZE is a preset "
        "or a number of units, as in small:50M or 128:20k. Dims after @ replace --dims for that"
        " model.",
        required=True,
    )
    flags.DEFINE_integer(
        "length_step",
        10,
        "The width in tokens of the bins in the table of results by length.",
        lower_bound=1,
    )
    flags.DEFINE_bool(
        "overwrite",
        False,
        "Replace this experiment's results if they were made with other settings.",
    )
    launching.define_reading_flags()
    launching.define_grid_flags()
    launching.define_host_flags()

    def run() -> None:
        check_folder_output(FLAGS.output, [], is_same_job=True)  # all experiments share it
        ss.enable_compilation_cache()
        tables = experiment()
        if jax.process_index() == 0:
            write_tables(Path(FLAGS.output, "results"), name, tables)
            for table in ("summary", "effective_dimension"):
                if table in tables:
                    print(format_table(tables[table]), end="\n\n")

    launching.launch(run)


@contextlib.contextmanager
def _never_overwriting() -> Iterator[None]:
    """Rewords an error that advises --overwrite, which never replaces the corpus or a model."""
    try:
        yield
    except ss.InputError as error:
        error.args = (str(error).replace(OVERWRITE_ADVICE, "choose another output"),)
        raise


@functools.cache
def corpus() -> PreparedCorpus:
    """Returns the study's corpus, which the first host prepares unless it is there already."""
    folder = Path(FLAGS.output, "corpus")
    files = []
    for pattern in FLAGS.corpus:
        # A pattern that matches nothing is kept, so that the reader names it in its error.
        paths = sorted(glob.glob(pattern)) or [pattern]  # noqa: PTH207
        files += [launching.text_file(path) for path in paths]
    dev = FLAGS.dev and launching.text_file(FLAGS.dev)
    test = FLAGS.test and launching.text_file(FLAGS.test)
    options = {name: getattr(FLAGS, name) for name in _PREPARATION}
    settings = ss.PreparationSettings(skip_malformed=FLAGS.skip_malformed, **options)
    if jax.process_index() == 0:
        with _never_overwriting():
            ss.prepare(files, folder, settings, dev=dev, test=test, progress=FLAGS.progress)
    hosts.wait_for_all("the prepared corpus")
    return PreparedCorpus.open(folder)


def held_out(part: str, count: int, kind: str = "text") -> Dataset:
    """Describes a sample of the corpus's held-out sentences. The corpus need not exist yet.

    Args:
        part: "dev" or "test".
        count: The number of sentences in the sample.
        kind: "text" for the sentences themselves, or the control "shuffled" or "random".
    """
    return Dataset(Path(FLAGS.output, "corpus", original_name(part)), count, kind)


class ModelName(NamedTuple):
    """A model's name, which is written SIZE:SENTENCES[:PERCENT%].

    `small:50M` is the small preset trained on 50 million sentences. `128:20k:10%` is a model of 128
    units after a tenth of its training on 20,000 sentences.

    Attributes:
        size: The name of a preset, or a number of units.
        sentences: The number of training sentences.
        percent: The percentage of the training steps done, where 0 is the untrained model.
    """

    size: str
    sentences: int
    percent: int

    @classmethod
    def parse(cls, text: str) -> "ModelName":
        """Parses a model's name, and raises `InputError` if it is malformed."""
        found = _NAME.fullmatch(text)
        if not found:
            raise ss.InputError(
                f"a model is SIZE:SENTENCES[:PERCENT%], like small:50M or 128:20k:10%, not {text!r}"
            )
        size, sentences, suffix, percent = found.groups()
        scale = {"": 1, "k": 1000, "M": 1_000_000}[suffix]
        return cls(size, int(sentences) * scale, int(percent or 100))

    def folder(self) -> Path:
        """Returns the folder that holds the model once it is trained."""
        run = Path(FLAGS.output, "models", f"{self.size}-{self.sentences}")
        return run if self.percent == 100 else run / "snapshots" / str(self.percent)

    def settings(self) -> ss.TrainingSettings:
        """Returns the model's training settings, and refuses a percent not in --snapshots."""
        if self.percent not in (*snapshots(), 100):
            raise ss.InputError(f"{self.percent}% is not among the snapshots {snapshots()}")
        options = {name: getattr(FLAGS, name) for name in _TRAINING}
        options |= {"preset": self.size} if self.size in PRESETS else {"units": int(self.size)}
        return ss.TrainingSettings.create(sentences=self.sentences, **options)


def model_dims() -> Dims:
    """Returns each model of --models with its dims: those after its @, or else --dims."""
    dims: Dims = {}
    for entry in FLAGS.models:
        name, _, own_dims = entry.partition("@")
        if own_dims:
            listed = launching.numbers("models", int, own_dims.split("+"))
        else:
            listed = launching.numbers("dims", int)
        dims.setdefault(name, []).extend(listed or [None])
    return dims


def snapshots() -> list[int]:
    """Returns the percentages of --snapshots in ascending order."""
    percents = sorted(launching.numbers("snapshots", int))
    if not all(0 <= percent < 100 for percent in percents):
        raise ss.InputError(f"snapshots must be from 0 to 99 percent, not {percents}")
    return percents


def train(names: Iterable[str]) -> dict[str, Path]:
    """Trains the named models unless they are trained already, and returns each one's folder.

    All names are checked before any training starts.
    """
    models = {text: ModelName.parse(text) for text in names}
    runs = {model._replace(percent=100).folder(): model.settings() for model in models.values()}
    for run, settings in runs.items():
        with _never_overwriting():
            _train_with_snapshots(run, settings)
    return {text: model.folder() for text, model in models.items()}


def _train_with_snapshots(run: Path, settings: ss.TrainingSettings) -> None:
    """Trains a model from wherever its run stands, and copies it at each of --snapshots.

    `ss.train` refuses to go on with a run whose settings have changed.
    """
    train_to = functools.partial(ss.train, corpus().folder, run, settings, progress=FLAGS.progress)
    standing = train_to(stop_at=0)
    total = standing.total_steps

    def reach(percent: int) -> dict[str, Any]:
        step = total * percent // 100
        if step != standing.step and train_to(stop_at=step).step != step:
            raise ss.InputError(f"{run} is past its {percent}% snapshot; remove it to train again")
        logger.info(f"{run}: pausing at step {step:,} of {total:,} to save its {percent}% snapshot")
        return training_record(run)

    def copy_model(snapshot: Path, _: object) -> None:
        if jax.process_index() == 0:
            partial = snapshot.with_suffix(".partial")
            partial.mkdir(parents=True, exist_ok=True)
            for name in MODEL_FILES:
                shutil.copy(run / name, partial)
            partial.rename(snapshot)

    for percent in snapshots():
        compute = functools.partial(reach, percent)
        record = JobFolder(run).part(f"snapshots/{percent}", compute, training_record, copy_model)
        # On the paper's schedule a run's length may change, which would shift the percentages.
        if record["total_steps"] != total:
            raise ss.InputError(
                f"{run} was begun for {record['total_steps']} steps, not {total}; "
                "choose another output"
            )
    if standing.step < total:
        train_to()


def training_record(model: Path) -> dict[str, Any]:
    """Reads a model's sizes, and how far and on what it was trained, from its folder."""
    return read_json(model / "config.json")["training"]


def describe_model(name: str, folder: Path) -> dict[str, Any]:
    """Returns the columns that describe a trained model in a table of results."""
    record = training_record(folder)
    return {
        "model": name,
        "units": record["units"],
        "own_dim": 2 * record["units"] * record["layers"],
        "training_sentences": record["sentences"],
        "training_percent": ModelName.parse(name).percent,
        "dev_perplexity": record["dev_perplexity"],
    }


class Sweep(NamedTuple):
    """The results of a sweep.

    Attributes:
        rows: One row for each fit and beam width.
        tables: "summary" has a row for each setting, and "lengths" has a row for each setting and
            bin of sentence lengths.
    """

    rows: list[dict[str, Any]]
    tables: Tables


def _check_tables(experiment: str) -> None:
    """Refuses to replace an experiment's tables if the sweeps that made them are gone.

    A sweep's folder records its settings. Without it, nothing shows that this run is the same job.
    """
    if not any(Path(FLAGS.output, "sweeps").glob(f"{experiment}*")):
        for table in Path(FLAGS.output, "results").glob(f"{experiment}.*.csv"):
            launching.check_output(table, ".csv")


def sweep(name: str, dims: Dims | None = None, **changes: Any) -> Sweep:
    """Runs the sweep that the flags describe, after preparing the corpus and training the models.

    Args:
        name: The name of the sweep's folder. It is the experiment's name, which may be followed by
            a hyphen and a suffix.
        dims: The models and their dims; by default those of `model_dims`.
        **changes: Fields of `Grid` that replace what the flags say. Unless `datasets` is among
            them, the sweep runs on in-domain text.
    """
    dims = dims or model_dims()
    in_domain = {"in-domain": held_out(FLAGS.in_domain, FLAGS.count)}
    options = {"datasets": in_domain, **sweeping.grid_options(FLAGS), **changes}
    # Everything is checked before the models exist, so that a bad setting costs no training.
    grid = Grid(models={model: model for model in dims}, dims=dims, **options)
    for model in dims:
        settings = ModelName.parse(model).settings()
        for dim in dims[model]:
            if dim is not None:
                check_dim(2 * settings.units * settings.layers, dim)
    _check_tables(experiment=name.partition("-")[0])
    corpus()
    digest_files([dataset.path for dataset in grid.datasets.values()])  # refuses an empty part

    models = train(dims)
    grid = dataclasses.replace(grid, models=models)
    output, store = Path(FLAGS.output, "sweeps", name), Path(FLAGS.output, "chunks")
    rows = run_sweep(grid, output, store=store, overwrite=FLAGS.overwrite, progress=FLAGS.progress)
    described = Table([describe_model(*entry) for entry in models.items()])
    summary = summarize(rows).merge(described, on="model")
    summary["fitted_by"] = summary["recipe"].map(dict(grid.recipes))
    lengths = summarize(rows, length_step=FLAGS.length_step)
    return Sweep(rows, {"summary": summary, "lengths": lengths})
