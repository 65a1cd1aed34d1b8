"""Train an LSTM language model on text files."""

import argparse

from sentspace_jax.cli import options
from sentspace_jax.cli.terminal import printable
from sentspace_jax.training.settings import DTYPES, PRESETS, SCHEDULES, TrainingSettings

_SETTINGS = {
    "units": (int, "units in a layer (default: the preset's)"),
    "layers": (int, "layers (default: 2)"),
    "dropout": (float, "dropout after each layer (default: the preset's)"),
    "vocab_size": (int, "most pieces in the tokenizer (default: 8000)"),
    "max_tokens": (int, "leave out longer sentences (default: 100)"),
    "byte_noise": (float, "share of sentences given rare characters (default: the schedule's)"),
    "epochs": (int, "passes over the text (default: 1)"),
    "steps": (int, "train for this many batches instead of whole epochs"),
    "sentences": (int, "train on a random subset of this many (default: all)"),
    "batch_size": (int, "sentences in a batch (default: the schedule's)"),
    "learning_rate": (float, "Adam's peak rate (default: the schedule's)"),
    "weight_decay": (float, "decoupled weight decay (default: the schedule's)"),
    "clip_norm": (float, "largest gradient norm (default: 1)"),
    "eval_every": (int, "steps between dev perplexities and checkpoints (default: the schedule's)"),
    "seed": (int, "seed of the weights, batch order and dropout (default: 0)"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="a sentence a line (gz, bz2 or xz too), or a prepared folder",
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
    for name, (kind, description) in _SETTINGS.items():
        metavar = "N" if kind is int else "X"
        parser.add_argument(
            f"--{name.replace('_', '-')}", type=kind, metavar=metavar, help=description
        )
    parser.add_argument("--lowercase", action="store_true", help="lowercase now and when encoding")
    parser.add_argument(
        "--dtype", choices=DTYPES, help="weights on disk (default: as before, or float32)"
    )
    parser.add_argument("--stop-at", type=int, metavar="STEP", help="pause there and export")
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
    if not leader:
        return 0
    print(
        f"{printable(arguments.output)}: step {result.step:,} of {result.total_steps:,}, "
        f"dev perplexity {result.dev_perplexity:.2f}"
    )
    return 0
