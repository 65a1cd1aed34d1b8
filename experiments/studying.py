"""What the paper's experiments share: flags, a corpus, models and sweeps, all in one folder.

Each is made when an experiment first needs it, and resumed by the next: see docs/guides/study.md.
"""

import contextlib
import dataclasses
import functools
import glob
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import launching
from absl import flags
from launching import FLAGS
from reporting import Table, Tables, format_table, write_tables

import sentspace_jax as ss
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

Dims = dict[str, list[int | None]]  # for each model's name; None is its own dim

_NAME = re.compile(rf"({'|'.join(PRESETS)}|[1-9]\d*):([1-9]\d*)([kM]?)(?::(\d+)%)?", re.ASCII)
_PREPARATION = "splitter", "merges", "dev_share", "test_share", "dev_from", "test_from"
_TRAINING = "schedule", "epochs", "batch_size", "learning_rate"


def launch(name: str, experiment: Callable[[], Tables]) -> None:
    """Adds the study's flags, runs an experiment, saves its tables and prints the main ones."""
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
    flags.DEFINE_bool("overwrite", False, "Replace results that had other settings.")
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
    """Keeps a refusal from advising --overwrite: all experiments share the corpus and models."""
    try:
        yield
    except ss.InputError as error:
        error.args = (str(error).replace(OVERWRITE_ADVICE, "choose another output"),)
        raise


@functools.cache
def corpus() -> PreparedCorpus:
    """The first host prepares it, unless it has already."""
    folder = Path(FLAGS.output, "corpus")
    # A pattern that matches nothing stays, for the reader to name in its error.
    paths = [path for entry in FLAGS.corpus for path in sorted(glob.glob(entry)) or [entry]]  # noqa: PTH207
    files = list(map(launching.text_file, paths))
    dev, test = (path and launching.text_file(path) for path in (FLAGS.dev, FLAGS.test))
    options = {name: getattr(FLAGS, name) for name in _PREPARATION}
    settings = ss.PreparationSettings(skip_malformed=FLAGS.skip_malformed, **options)
    if jax.process_index() == 0:
        with _never_overwriting():
            ss.prepare(files, folder, settings, dev=dev, test=test, progress=FLAGS.progress)
    hosts.wait_for_all()
    return PreparedCorpus.open(folder)


def held_out(part: str, count: int, kind: str = "text") -> Dataset:
    """Sentences of the corpus's "dev" or "test" part, which need not exist yet."""
    return Dataset(Path(FLAGS.output, "corpus", original_name(part)), count, kind)


class ModelName(NamedTuple):
    """SIZE:SENTENCES[:PERCENT%], as in `small:50M`, or `128:20k:10%` early in its training."""

    size: str  # a preset, or a number of units
    sentences: int
    percent: int  # of the training steps; 0 is the untrained model

    @classmethod
    def parse(cls, text: str) -> "ModelName":
        """Refuses anything else."""
        if not (found := _NAME.fullmatch(text)):
            raise ss.InputError(
                f"a model is SIZE:SENTENCES[:PERCENT%], like small:50M or 128:20k:10%, not {text!r}"
            )
        scale = {"": 1, "k": 1000, "M": 1_000_000}[found[3]]
        return cls(found[1], int(found[2]) * scale, int(found[4] or 100))

    def folder(self) -> Path:
        """Where the model is, or will be."""
        run = Path(FLAGS.output, "models", f"{self.size}-{self.sentences}")
        return run if self.percent == 100 else run / "snapshots" / str(self.percent)

    def settings(self) -> ss.TrainingSettings:
        """How it is trained. Refuses a snapshot that is not kept."""
        if self.percent not in (*snapshots(), 100):
            raise ss.InputError(f"{self.percent}% is not among the snapshots {snapshots()}")
        options = {name: getattr(FLAGS, name) for name in _TRAINING}
        options |= {"preset": self.size} if self.size in PRESETS else {"units": int(self.size)}
        return ss.TrainingSettings.create(sentences=self.sentences, **options)


def model_dims() -> Dims:
    """What --models and --dims say."""
    dims: Dims = {}
    for entry in FLAGS.models:
        name, _, own = entry.partition("@")
        listed = launching.numbers("models", int, own.split("+")) if own else []
        dims.setdefault(name, []).extend([*(listed or launching.numbers("dims", int))] or [None])
    return dims


def snapshots() -> list[int]:
    """What --snapshots says, in order."""
    percents = sorted(launching.numbers("snapshots", int))
    if not all(0 <= percent < 100 for percent in percents):
        raise ss.InputError(f"snapshots must be from 0 to 99 percent, not {percents}")
    return percents


def train(names: Iterable[str]) -> dict[str, Path]:
    """Each model's folder. All names are checked before any training starts."""
    models = {text: ModelName.parse(text) for text in names}
    runs = {model._replace(percent=100).folder(): model.settings() for model in models.values()}
    for run, settings in runs.items():
        with _never_overwriting():
            _train_with_snapshots(run, settings)
    return {text: model.folder() for text, model in models.items()}


def _train_with_snapshots(run: Path, settings: ss.TrainingSettings) -> None:
    """Goes on from wherever the run stands. `ss.train` refuses it if the settings have changed."""
    train_to = functools.partial(ss.train, corpus().folder, run, settings, progress=FLAGS.progress)
    standing = train_to(stop_at=0)
    total = standing.total_steps

    def reach(percent: int) -> dict[str, Any]:
        step = total * percent // 100
        if train_to(stop_at=step).step != step:
            raise ss.InputError(f"{run} is past its {percent}% snapshot; remove it to train again")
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
        if (was := record["total_steps"]) != total:
            raise ss.InputError(
                f"{run} was begun for {was} steps, not {total}; choose another output"
            )
    if standing.step < total:
        train_to()


def training_record(model: Path) -> dict[str, Any]:
    """A model's sizes, and how far and on what it was trained."""
    return read_json(model / "config.json")["training"]


def describe_model(name: str, folder: Path) -> dict[str, Any]:
    """The columns that tables give of a trained model."""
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
    """What a sweep found."""

    rows: list[dict[str, Any]]
    tables: Tables  # its "summary", and the same by "lengths"


def _check_tables(experiment: str) -> None:
    """Refuses to replace tables that stand without their sweeps, which would show their job."""
    if not any(Path(FLAGS.output, "sweeps").glob(f"{experiment}*")):
        for table in Path(FLAGS.output, "results").glob(f"{experiment}.*.csv"):
            launching.check_output(table, ".csv")


def sweep(name: str, dims: Dims | None = None, **changes: Any) -> Sweep:
    """Runs the `Grid` that the flags describe, on in-domain text, with these changes."""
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
