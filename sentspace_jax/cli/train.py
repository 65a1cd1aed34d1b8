"""Train an LSTM language model on text files."""

import argparse
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from sentspace_jax.cli import inputs, options
from sentspace_jax.text.display import printable
from sentspace_jax.training.settings import DTYPES, PRESETS, SCHEDULES, TrainingSettings

if TYPE_CHECKING:
    from sentspace_jax.training.loop import TrainingResult

RESUMES = True
# Each setting's type, meaning and default.
_SETTINGS = {
    "units": (int, "units in a layer", "the preset's"),
    "layers": (int, "layers", 2),
    "dropout": (float, "dropout after each layer", "the preset's"),
    "vocab_size": (int, "most pieces in a tokenizer", 8000),
    "max_tokens": (int, "leave out longer sentences", 100),
    "byte_noise": (float, "share of sentences given rare characters", "the schedule's"),
    "epochs": (int, "passes over the text", 1),
    "steps": (int, "train for this many batches", "whole epochs"),
    "sentences": (int, "train on a random subset of this many", "all"),
    "batch_size": (int, "sentences in a batch", "the schedule's"),
    "learning_rate": (float, "Adam's peak rate", "the schedule's"),
    "weight_decay": (float, "decoupled weight decay", "the schedule's"),
    "clip_norm": (float, "largest gradient norm", 1),
    "eval_every": (int, "steps between dev perplexities and checkpoints", "the schedule's"),
    "seed": (int, "seed of the weights, batch order and dropout", 0),
}


def add_setting_flags(
    parser: argparse.ArgumentParser, names: Iterable[str], defaults: Mapping[str, object]
) -> None:
    """A flag for each of these training settings. `defaults` only changes what help says."""
    for name in names:
        kind, meaning, default = _SETTINGS[name]
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            metavar="N" if kind is int else "X",
            help=f"{meaning} (default: {defaults.get(name, default)})",
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="text, CSV, TSV or JSON Lines, or a prepared folder",
    )
    parser.add_argument(
        "--output", required=True, metavar="FOLDER", help="the model folder; run again to resume"
    )
    parser.add_argument("--dev", metavar="FILE", help="dev text (default: held-out sentences)")
    parser.add_argument("--init", metavar="MODEL", help="go on from its weights and tokenizer")
    parser.add_argument(
        "--preset", choices=PRESETS, default="small", help="2 x 256 (default), 512 or 1,024 units"
    )
    parser.add_argument(
        "--schedule",
        choices=SCHEDULES,
        default="fast",
        help="fast (default): warm-up and decay; paper: 1e-4, halved when dev perplexity rises",
    )
    add_setting_flags(parser, _SETTINGS, {})
    parser.add_argument("--lowercase", action="store_true", help="lowercase now and when encoding")
    parser.add_argument(
        "--dtype", choices=DTYPES, help="weights on disk (default: as before, or float32)"
    )
    parser.add_argument("--stop-at", type=int, metavar="STEP", help="pause there and export")
    inputs.add_reading_flags(parser, "files", "dev")
    options.add_host_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = TrainingSettings.create(
        arguments.preset,
        arguments.schedule,
        lowercase=arguments.lowercase,
        **{name: getattr(arguments, name) for name in _SETTINGS},
    )
    leader = options.start_jax(arguments)
    from sentspace_jax.training.trainer import train

    result = train(
        arguments.files,
        arguments.output,
        settings,
        dev=arguments.dev,
        init=arguments.init,
        dtype=arguments.dtype,
        stop_at=arguments.stop_at,
        progress=not arguments.quiet,
    )
    if leader:
        print_result(arguments.output, result)
    return 0


def print_result(output: str, result: "TrainingResult") -> None:
    """Where a run stands, in one line."""
    print(
        f"{printable(output)}: step {result.step:,} of {result.total_steps:,}, "
        f"dev perplexity {result.dev_perplexity:.2f}"
    )
