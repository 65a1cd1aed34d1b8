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
    """The settings that decide the weights of a training run.

    Make them with `TrainingSettings.create`, which fills in a model size and a schedule.

    Attributes:
        units: The width of each LSTM layer, and of the token embeddings.
        layers: The number of LSTM layers.
        dropout: The dropout rate, from 0 to below 1.
        schedule: How the learning rate changes. With "fast" it warms up and then falls linearly
            to zero. With "paper" it is halved whenever dev perplexity rises.
        learning_rate: Adam's rate, before the schedule scales it.
        batch_size: The number of sentences in a batch, over all devices and hosts.
        weight_decay: AdamW's decay, which applies to matrices and not to biases.
        eval_every: The number of steps between measurements of dev perplexity. A checkpoint is
            saved with each measurement.
        byte_noise: The share of training sentences that get a made-up word in rare characters, so
            that the model can still say bytes that the corpus lacks.
        epochs: The number of passes over the training text.
        steps: The number of steps. If given, it replaces `epochs`.
        sentences: The size of a random subset of the text to use. By default all of it is used.
        clip_norm: The global norm to which each gradient is clipped.
        vocab_size: The most tokens in the vocabulary, including 256 bytes and 3 special tokens.
        max_tokens: Sentences with more tokens than this are left out.
        lowercase: Whether text is lowercased, both in training and whenever the model is used.
        seed: The seed of the initial weights, the order of batches, dropout and byte noise.
    """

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
    steps: int | None = None
    sentences: int | None = None
    clip_norm: float = 1.0
    vocab_size: int = 8000
    max_tokens: int = 100
    lowercase: bool = False
    seed: int = 0

    @classmethod
    def create(
        cls, preset: str = "small", schedule: str = "fast", **changes: Any
    ) -> "TrainingSettings":
        """Makes settings from a model size and a schedule.

        Args:
            preset: One of the paper's model sizes: "small", "medium" or "large". Each has two
                layers, of 256, 512 or 1,024 units, and its own dropout rate.
            schedule: "fast" or "paper". Each has its own `learning_rate`, `batch_size`,
                `weight_decay`, `eval_every` and `byte_noise`.
            **changes: Fields to set instead of those defaults. A value of None is ignored.

        Returns:
            The settings.

        Raises:
            InputError: If a name is unknown or a value is out of range.
        """
        check_choice("preset", preset, PRESETS)
        check_choice("schedule", schedule, SCHEDULES)
        given = {name: value for name, value in changes.items() if value is not None}
        unknown = given.keys() - cls.__dataclass_fields__.keys()
        if unknown:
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
    """Makes settings for training an encoder, with defaults that suit that task.

    Args:
        **changes: Fields of `TrainingSettings` to set instead. A value of None is ignored.

    Returns:
        The settings.

    Raises:
        InputError: If a name is unknown or a value is out of range.
    """
    given = {name: value for name, value in changes.items() if value is not None}
    return TrainingSettings.create("small", "fast", **(SEQ2SEQ | {"byte_noise": 0.0} | given))
