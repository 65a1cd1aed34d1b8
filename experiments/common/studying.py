"""What the experiments of the paper's study share: their corpus, models and sweeps.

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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

import sentspace_jax as ss
from common import launching
from common.comparing import parse_baselines, tabulate_differences
from common.launching import FLAGS
from common.reporting import Table, Tables, format_table, write_tables
from common.study_flags import define_study_flags
from sentspace_jax.analysis.recoverability import SETTINGS, summarize
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep
from sentspace_jax.analysis.sweep.report import summarize_by_length
from sentspace_jax.cli import sweeping
from sentspace_jax.cli.options import parse_plan
from sentspace_jax.corpus.folder import PreparedCorpus, original_name
from sentspace_jax.engine.plan import check_settings
from sentspace_jax.fit.presets import parse_recipe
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
_TRAINING = "schedule", "epochs", "batch_size"


def launch(name: str, experiment: Callable[[], Tables]) -> None:
    """Defines the study's flags, runs an experiment, saves its tables and prints the main ones.

    Args:
        name: The experiment's name. Its tables are saved as OUTPUT/results/NAME.TABLE.csv.
        experiment: Runs the experiment and returns its tables.
    """
    define_study_flags()
    launching.define_host_flags()

    def run() -> None:
        check_folder_output(FLAGS.output, [], is_same_job=True)  # all experiments share it
        check_settings(parse_plan(FLAGS.plan))
        if any(setting == "dataset" for setting, _ in parse_baselines(FLAGS.against)):
            raise ss.InputError("--against cannot pair data sets, whose sentences differ")
        ss.enable_compilation_cache()
        tables = experiment()
        if jax.process_index() == 0:
            results = Path(FLAGS.output, "results")
            if "differences" not in tables:  # an earlier run's would pass for this run's
                (results / f"{name}.differences.csv").unlink(missing_ok=True)
            write_tables(results, name, tables)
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
        options["learning_rate"] = learning_rate(self.size, FLAGS.learning_rate)
        options |= {"preset": self.size} if self.size in PRESETS else {"units": int(self.size)}
        return ss.TrainingSettings.create(sentences=self.sentences, **options)


def learning_rate(size: str, entries: Sequence[str]) -> float | None:
    """Finds the learning rate for one size of model.

    Args:
        size: The name of a preset, or a number of units.
        entries: Those of --learning_rate. SIZE=RATE is for that size, and a bare RATE for the rest.

    Returns:
        The rate, or None if the schedule's own is to be used.
    """
    rates: dict[str, float] = {}
    for entry in entries:
        name, _, rate = entry.rpartition("=")
        if name and name not in PRESETS and not name.isdecimal():
            raise ss.InputError(f"--learning_rate names {name}, which is no size of model")
        if name in rates:
            raise ss.InputError(f"--learning_rate has two rates for {name or 'every size'}")
        [rates[name]] = launching.numbers("learning_rate", float, [rate])
    return rates.get(size, rates.get(""))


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
    options = {"mixed_precision": FLAGS.mixed_precision, "progress": FLAGS.progress}
    train_to = functools.partial(ss.train, corpus().folder, run, settings, **options)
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
            bin of sentence lengths. "differences" is there if --against gave a comparison.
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
    rows = run_sweep(
        grid,
        output,
        store=store,
        plan=parse_plan(FLAGS.plan),
        overwrite=FLAGS.overwrite,
        progress=FLAGS.progress,
    )
    described = Table([describe_model(*entry) for entry in models.items()])
    summary = summarize(rows).merge(share_at_limit(rows, grid.recipes)).merge(described, on="model")
    summary["fitted_by"] = summary["recipe"].map(dict(grid.recipes))
    if FLAGS.length_step is None:
        lengths = summarize_by_length(rows)
    else:
        lengths = summarize(rows, length_step=FLAGS.length_step)
    return Sweep(rows, {"summary": summary, "lengths": lengths} | compare(rows))


def share_at_limit(rows: list[dict[str, Any]], recipes: Mapping[str, str]) -> Table:
    """Computes `at_limit`, the percentage of each setting's fits that used all their evaluations.

    It is NaN for a recipe that sets no limit on its `evaluations`.
    """
    table = Table(rows)
    limits = {name: parse_recipe(text).evaluations for name, text in recipes.items()}
    limit = table["recipe"].map(limits).astype(float)
    table["at_limit"] = (100.0 * (table["evaluations"] >= limit)).where(limit.notna())
    return table.groupby(list(SETTINGS), as_index=False)["at_limit"].mean()


def compare(rows: list[dict[str, Any]]) -> Tables:
    """Makes the table of paired differences from the baselines of --against, if there are any.

    A baseline that the rows lack is skipped, so that a flag file also serves a part of its study.
    """
    table = Table(rows)
    baselines = [
        (setting, value)
        for setting, value in parse_baselines(FLAGS.against)
        if (table[setting].astype(str) == value).any()
    ]
    parts = [
        tabulate_differences(table, baselines, measure).rename(
            columns={"low": f"{measure}_low", "high": f"{measure}_high"}
        )
        for measure in ("exact_match", "bleu")
    ]
    return {} if parts[0].empty else {"differences": parts[0].merge(parts[1])}
