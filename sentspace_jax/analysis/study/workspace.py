"""A study's folder: its corpus and models, each made when an experiment first needs it."""

import dataclasses
import functools
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from sentspace_jax.corpus.folder import PreparedCorpus
from sentspace_jax.corpus.pipeline import prepare
from sentspace_jax.corpus.settings import PreparationSettings
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.models.injection import check_dim
from sentspace_jax.runtime import hosts
from sentspace_jax.storage.files import MODEL_FILES, PathLike
from sentspace_jax.storage.records import read_json
from sentspace_jax.training.settings import PRESETS, TrainingSettings
from sentspace_jax.training.trainer import train

_NAME = re.compile(r"([a-z]+|[1-9]\d*):([1-9]\d*)([kM]?)(?::(\d+)%)?", re.ASCII)


class ModelName(NamedTuple):
    """SIZE:SENTENCES[:PERCENT%], as in `small:50M`, or `128:20k:10%` early in its training."""

    size: str  # a preset, or a number of units
    sentences: int
    percent: int  # of the training steps; 0 is the untrained model

    @classmethod
    def parse(cls, text: str) -> "ModelName":
        """Refuses anything else."""
        found = _NAME.fullmatch(text)
        if not found or not (found[1] in PRESETS or found[1].isdecimal()):
            raise InputError(
                f"a model is SIZE:SENTENCES[:PERCENT%], like small:50M or 128:20k:10%, not {text!r}"
            )
        scale = {"": 1, "k": 1000, "M": 1_000_000}[found[3]]
        return cls(found[1], int(found[2]) * scale, int(found[4] or 100))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Workspace:
    """What all experiments of one study share.

    Attributes:
      folder: holds corpus/, models/, chunks/, sweeps/ and results/.
      files: raw documents, as `prepare` takes them; `dev` and `test` too.
      preparation: how they are prepared.
      training: what `TrainingSettings.create` takes, for every model, besides size and sentences.
      snapshots: the percentages of training at which every model is also kept.
      in_domain: "dev" or "test", the part that sentences are drawn from.
      progress: whether to show progress bars.
    """

    folder: Path
    files: Sequence[PathLike]
    dev: PathLike | None = None
    test: PathLike | None = None
    preparation: PreparationSettings = dataclasses.field(default_factory=PreparationSettings)
    training: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    snapshots: Sequence[int] = (0, 10, 30)
    in_domain: str = "dev"
    progress: bool = False

    def __post_init__(self) -> None:
        check_choice("in_domain", self.in_domain, ("dev", "test"))
        if not all(0 <= percent < 100 for percent in self.snapshots):
            raise InputError(f"snapshots must be from 0 to 99 percent, not {self.snapshots}")

    @property
    def corpus_folder(self) -> Path:
        """Where the corpus is, or will be."""
        return self.folder / "corpus"

    def prepare(self) -> PreparedCorpus:
        """The corpus, which the first host prepares unless it has already."""
        return self._corpus

    @functools.cached_property
    def _corpus(self) -> PreparedCorpus:
        if jax.process_index() == 0:
            options: dict[str, Any] = {
                "dev": self.dev,
                "test": self.test,
                "progress": self.progress,
            }
            prepare(self.files, self.corpus_folder, self.preparation, **options)
        hosts.wait_for_all()
        return PreparedCorpus.open(self.corpus_folder)

    def models(self, names: Sequence[str]) -> dict[str, Path]:
        """Each name's model folder. All names are checked before any training starts."""
        parsed = {text: ModelName.parse(text) for text in names}
        for text, name in parsed.items():
            if name.percent not in (*self.snapshots, 100):
                raise InputError(f"{text} is not among the snapshots {list(self.snapshots)}")
        runs = {name._replace(percent=100): self._settings(name) for name in parsed.values()}
        for run, settings in runs.items():
            self._train(run, settings)
        return {text: self._path(name) for text, name in parsed.items()}

    def check_dims(self, dims: Mapping[str, Sequence[int | None]]) -> None:
        """Refuses a dim that does not suit its model, without training that model."""
        for text, listed in dims.items():
            settings = self._settings(ModelName.parse(text))
            for dim in listed:
                if dim is not None:
                    check_dim(2 * settings.units * settings.layers, dim)

    def _path(self, name: ModelName) -> Path:
        run = self.folder / "models" / f"{name.size}-{name.sentences}"
        return run if name.percent == 100 else run / "snapshots" / str(name.percent)

    def _settings(self, name: ModelName) -> TrainingSettings:
        size = {"preset": name.size} if name.size in PRESETS else {"units": int(name.size)}
        given = {"sentences": name.sentences, "max_tokens": self.preparation.max_tokens}
        return TrainingSettings.create(**{**self.training, **size, **given})

    def _train(self, name: ModelName, settings: TrainingSettings) -> None:
        """Goes on from wherever the run stands. `train` refuses it if the settings have changed."""
        run = self._path(name)
        train_to = functools.partial(
            train, self.prepare().folder, run, settings, progress=self.progress
        )
        paths = {share: self._path(name._replace(percent=share)) for share in self.snapshots}
        missing = sorted(share for share, path in paths.items() if not path.exists())
        standing = train_to(stop_at=0)
        total = standing.total_steps
        # On the paper's schedule `train` lets a run's length change, which would shift the shares.
        for path in paths.values():
            if path.exists() and (before := training_record(path)["total_steps"]) != total:
                raise InputError(
                    f"{run} was begun for {before} steps, not {total}; choose another output"
                )
        for percent in missing:
            step = total * percent // 100
            if train_to(stop_at=step).step != step:
                raise InputError(f"{run} is past its {percent}% snapshot; remove it to train again")
            if jax.process_index() == 0:
                _copy_model(run, paths[percent])
        if standing.step < total:
            train_to()


def training_record(model: Path) -> dict[str, Any]:
    """A model's sizes, and how far and on what it was trained."""
    return read_json(model / MODEL_FILES[0])["training"]


def _copy_model(source: Path, target: Path) -> None:
    partial = target.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)
    for name in MODEL_FILES:
        shutil.copy(source / name, partial)
    partial.rename(target)
