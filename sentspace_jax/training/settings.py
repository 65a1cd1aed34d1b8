"""The settings of a training run, with the paper's model sizes and schedule."""

import dataclasses
import math
from typing import Any

from sentspace_jax.errors import InputError, check_choice, check_integer, check_seed

PRESETS: dict[str, dict[str, Any]] = {
    "small": {"units": 256, "layers": 2, "dropout": 0.1},
    "medium": {"units": 512, "layers": 2, "dropout": 0.25},
    "large": {"units": 1024, "layers": 2, "dropout": 0.3},
}
SCHEDULES: dict[str, dict[str, Any]] = {
    "fast": {
        "learning_rate": 4e-3,
        "batch_size": 64,
        "weight_decay": 0.02,
        "eval_every": 1000,
        "byte_noise": 0.04,
    },
    "paper": {
        "learning_rate": 1e-4,
        "batch_size": 100,
        "weight_decay": 0.0,
        "eval_every": 10_000,
        "byte_noise": 0.0,
    },
}
SEQ2SEQ: dict[str, Any] = {
    "units": 256,
    "layers": 1,
    "dropout": 0.25,
    "vocab_size": 4000,
    "epochs": 10,
    "batch_size": 128,
    "learning_rate": 4e-3,
    "weight_decay": 0.1,
    "eval_every": 500,
}
DTYPES = ("float32", "float16")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """Everything that decides the weights. `docs/reference/commands.md` has each field."""

    units: int
    layers: int
    dropout: float
    schedule: str
    learning_rate: float
    batch_size: int
    weight_decay: float
    eval_every: int
    byte_noise: float
    epochs: int = 1
    steps: int | None = None  # replaces `epochs` when given
    sentences: int | None = None  # a random subset of the text; by default all
    clip_norm: float = 1.0
    vocab_size: int = 8000
    max_tokens: int = 100
    lowercase: bool = False
    seed: int = 0

    @classmethod
    def create(
        cls, preset: str = "small", schedule: str = "fast", **changes: Any
    ) -> "TrainingSettings":
        """A preset and a schedule, with the changes that are not None."""
        check_choice("preset", preset, PRESETS)
        check_choice("schedule", schedule, SCHEDULES)
        given = {name: value for name, value in changes.items() if value is not None}
        if unknown := given.keys() - cls.__dataclass_fields__.keys():
            raise InputError(f"{min(unknown)} is not a training setting")
        return cls(schedule=schedule, **(PRESETS[preset] | SCHEDULES[schedule] | given))

    def __post_init__(self) -> None:
        check_choice("schedule", self.schedule, SCHEDULES)
        for name in ("units", "layers", "batch_size", "eval_every", "epochs"):
            check_integer(name, getattr(self, name), 1)
        for name in ("steps", "sentences"):
            if getattr(self, name) is not None:
                check_integer(name, getattr(self, name), 1)
        check_integer("vocab_size", self.vocab_size, 260, 1_000_000)
        check_integer("max_tokens", self.max_tokens, 1, 65_535)
        check_seed("seed", self.seed)
        for name in ("dropout", "weight_decay", "byte_noise"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(f"{name} must be from 0 to below 1, not {getattr(self, name)}")
        for name in ("learning_rate", "clip_norm"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be a positive number, not {getattr(self, name)}")


def seq2seq_settings(**changes: Any) -> TrainingSettings:
    """An encoder-decoder's defaults, with the changes that are not None."""
    given = {name: value for name, value in changes.items() if value is not None}
    return TrainingSettings.create("small", "fast", **(SEQ2SEQ | {"byte_noise": 0.0} | given))
