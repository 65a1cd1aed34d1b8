"""From raw documents to a trained language model."""

import dataclasses
from argparse import Namespace
from typing import TYPE_CHECKING

import sentspace_jax as ss
from sentspace_jax.cli import options
from sentspace_jax.cli.command import command, values
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, TextInput, switch, toggle
from sentspace_jax.cli.process import is_leader
from sentspace_jax.corpus.settings import PARTS, SPLITTERS, PreparationSettings
from sentspace_jax.text.display import printable
from sentspace_jax.training.settings import DTYPES, PRESETS, SCHEDULES, TrainingSettings

if TYPE_CHECKING:
    from sentspace_jax.training.trainer import TrainingResult

_DEFAULTS = PreparationSettings()
_DOCUMENTS = Group(
    "documents",
    Flag("--date-column NAME", "of a table or JSON Lines", default=_DEFAULTS.date_column),
    switch("--skip-malformed", "warn of a bad document instead of stopping"),
)
_SENTENCES = Group(
    "sentences",
    Flag(
        "--splitter",
        "auto: punkt if installed, else trained",
        choices=SPLITTERS,
        default=_DEFAULTS.splitter,
    ),
    toggle("--moses", "tokenise as Moses (default: yes)", default=_DEFAULTS.moses),
    toggle("--lowercase", "lowercase (default: yes)", default=_DEFAULTS.lowercase),
    Flag("--merges N", "BPE merges", default=_DEFAULTS.merges),
    Flag("--max-tokens N", "leave out longer ones", default=_DEFAULTS.max_tokens),
)
_PARTS = Group(
    "parts",
    Flag("--dev-share X", "of the documents", default=_DEFAULTS.dev_share),
    Flag("--test-share X", "of the documents", default=_DEFAULTS.test_share),
    Flag("--seed N", "decides which documents", default=_DEFAULTS.seed),
    Flag("--dev-from DATE", "the first day of dev, as 2010-11 or 2010-11-01"),
    Flag("--test-from DATE", "the first day of test"),
    TextInput("--dev FILE", "the dev documents"),
    TextInput("--test FILE", "the test documents"),
    note="By document, by date, or by file.",
)


@command(
    TextInput("files FILE", "documents, in any format that is read", nargs="+"),
    Flag("--output FOLDER", "for `sentspace train`", required=True),
    OVERWRITE,
    Flag("--workers N", "processes (default: all cores)", type=int),
    options.reading(),
    _DOCUMENTS,
    _SENTENCES,
    _PARTS,
)
def prepare(args: Namespace) -> None:
    """Turn raw documents into a corpus for training, by the paper's pipeline."""
    settings = PreparationSettings(**values(args, dataclasses.asdict(_DEFAULTS)))
    others = values(args, ["dev", "test", "workers", "overwrite", "progress"])
    record = ss.prepare(args.files, args.output, settings, **others).record
    print(
        f"{printable(args.output)}: {record['vocab_size']:,} pieces, splitter {record['splitter']}"
    )
    for part in PARTS:
        counts = record["counts"][part]
        print(
            f"  {part}: {counts['documents']:,} documents, {counts['sentences']:,} sentences, "
            f"{counts['tokens']:,} tokens; {counts['too_long']:,} sentences left out as too long"
        )


# Each training setting's type, meaning and default.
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
STOP_AT = Flag("--stop-at STEP", "pause there and export", type=int)


def setting_flag(name: str, other_default: object = None) -> Flag:
    """The flag of a training setting. Its default is only shown: the library supplies it."""
    kind, meaning, default = _SETTINGS[name]
    usage = f"--{name.replace('_', '-')} {'N' if kind is int else 'X'}"
    return Flag(usage, f"{meaning} (default: {other_default or default})", type=kind)


@command(
    TextInput("files FILE", "sentences, or a prepared folder", nargs="+"),
    Flag("--output FOLDER", "the model folder; run again to resume", required=True),
    OVERWRITE,
    TextInput("--dev FILE", "dev text (default: held-out sentences)"),
    Flag("--init MODEL", "go on from its weights and tokenizer"),
    Flag("--preset", "2 x 256, 512 or 1,024 units", choices=PRESETS, default="small"),
    Flag(
        "--schedule",
        "fast: warm-up and decay; paper: 1e-4, halved when dev perplexity rises",
        choices=SCHEDULES,
        default="fast",
    ),
    *map(setting_flag, _SETTINGS),
    switch("--lowercase", "lowercase now and when encoding"),
    Flag("--dtype", "weights on disk (default: as before, or float32)", choices=DTYPES),
    STOP_AT,
    options.reading(),
    options.HOSTS,
    resumes=True,
)
def train(args: Namespace) -> None:
    """Train an LSTM language model on text files."""
    changes = values(args, ["lowercase", *_SETTINGS])
    settings = TrainingSettings.create(args.preset, args.schedule, **changes)
    others = values(args, ["dev", "init", "dtype", "stop_at", "overwrite", "progress"])
    ss.enable_compilation_cache()
    result = ss.train(args.files, args.output, settings, **others)
    if is_leader():
        print_result(args.output, result)


def print_result(output: str, result: "TrainingResult") -> None:
    """Where a run stands, in one line."""
    steps = f"step {result.step:,} of {result.total_steps:,}"
    print(f"{printable(output)}: {steps}, dev perplexity {result.dev_perplexity:.2f}")
