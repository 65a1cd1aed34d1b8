"""The commands that prepare a corpus from raw documents, and train a language model on it."""

import dataclasses
from argparse import Namespace
from typing import TYPE_CHECKING, NamedTuple

import sentspace_jax as ss
from sentspace_jax.cli import options
from sentspace_jax.cli.command import command, values
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, TextInput, switch, toggle
from sentspace_jax.cli.process import is_leader
from sentspace_jax.corpus.settings import PARTS, SPLITTERS, PreparationSettings
from sentspace_jax.text.display import counted, printable
from sentspace_jax.training.settings import DTYPES, PRESETS, SCHEDULES, TrainingSettings

if TYPE_CHECKING:
    from sentspace_jax.training.trainer import TrainingResult

_DEFAULTS = PreparationSettings()
_SENTENCES = Group(
    "sentences and tokens",
    Flag(
        "--splitter NAME",
        "How to find sentences. punkt is NLTK's English model, trained learns such a model from "
        "the corpus, and none keeps paragraphs whole. auto is punkt if it is installed, and "
        "otherwise trained.",
        choices=SPLITTERS,
        default=_DEFAULTS.splitter,
    ),
    toggle(
        "--moses",
        "Whether to split punctuation from words, as the Moses tokenizer does.",
        shown_default="yes",
        default=_DEFAULTS.moses,
    ),
    toggle(
        "--lowercase",
        "Whether to lowercase the text.",
        shown_default="yes",
        default=_DEFAULTS.lowercase,
    ),
    Flag("--merges N", "The number of BPE merges to learn.", default=_DEFAULTS.merges),
    Flag("--max-tokens N", "Leave out sentences with more tokens.", default=_DEFAULTS.max_tokens),
)
_PARTS = Group(
    "train, dev and test parts",
    Flag("--dev-share X", "The share of documents in dev.", default=_DEFAULTS.dev_share),
    Flag("--test-share X", "The share of documents in test.", default=_DEFAULTS.test_share),
    Flag("--seed N", "The seed that decides each document's part.", default=_DEFAULTS.seed),
    Flag("--dev-from DATE", "The first day of dev, such as 2010-11 or 2010-11-01."),
    Flag("--test-from DATE", "The first day of test."),
    TextInput("--dev FILE", "A file of dev documents."),
    TextInput("--test FILE", "A file of test documents."),
    note="Documents are divided at random by default. Dates or separate files can divide them too.",
)


@command(
    TextInput("files FILE", "Files of documents: plain text, tables, JSON or corpora.", nargs="+"),
    Flag("--output FOLDER", "The folder to write the corpus to.", required=True),
    Flag("--workers N", "The number of processes.", shown_default="one for each core", type=int),
    switch("--skip-malformed", "Warn of a malformed document and go on, instead of stopping."),
    OVERWRITE,
    _SENTENCES,
    _PARTS,
    options.reading(
        Flag(
            "--date-column NAME",
            "The column or key that holds a document's date.",
            default=_DEFAULTS.date_column,
        )
    ),
    examples=[
        "sentspace prepare examples/documents.txt --merges 50 --dev-share 0.2 --output corpus"
    ],
)
def prepare(args: Namespace) -> None:
    """Turns raw documents into a corpus to train a model on.

    As in the paper, the documents are split into sentences, tokenised and lowercased, and a BPE
    vocabulary is learned. Give the resulting folder to "sentspace train".
    """
    settings = PreparationSettings(**values(args, dataclasses.asdict(_DEFAULTS)))
    others = values(args, ["dev", "test", "workers", "overwrite", "progress"])
    record = ss.prepare(args.files, args.output, settings, **others).record
    print(
        f"{printable(args.output)}: {record['vocab_size']:,} pieces, splitter {record['splitter']}"
    )
    for part in PARTS:
        counts = record["counts"][part]
        print(
            f"  {part}: {counted(counts['documents'], 'document')}, "
            f"{counted(counts['sentences'], 'sentence')}, {counted(counts['tokens'], 'token')}; "
            f"{counted(counts['too_long'], 'sentence')} left out as too long"
        )


class _Setting(NamedTuple):
    """What the flag of a training setting needs. The library supplies the default itself."""

    type: type
    meaning: str
    shown_default: object


_BY_PRESET = "by --preset"
_BY_SCHEDULE = "by --schedule"
_SETTINGS = {
    "units": _Setting(int, "The number of units in a layer.", _BY_PRESET),
    "layers": _Setting(int, "The number of layers.", 2),
    "dropout": _Setting(float, "The dropout rate after each layer.", _BY_PRESET),
    "vocab_size": _Setting(int, "The most tokens in the vocabulary.", 8000),
    "max_tokens": _Setting(int, "Leave out sentences with more tokens.", 100),
    "byte_noise": _Setting(
        float,
        "The share of sentences that get a made-up word in rare characters, so that the model "
        "stays able to say any text.",
        _BY_SCHEDULE,
    ),
    "epochs": _Setting(int, "The number of passes over the text.", 1),
    "steps": _Setting(int, "Train for this many batches.", "as many as --epochs takes"),
    "sentences": _Setting(int, "Train on a random subset of this many sentences.", "all"),
    "batch_size": _Setting(int, "The number of sentences in a batch.", _BY_SCHEDULE),
    "learning_rate": _Setting(float, "Adam's peak learning rate.", _BY_SCHEDULE),
    "weight_decay": _Setting(float, "The decoupled weight decay.", _BY_SCHEDULE),
    "clip_norm": _Setting(float, "Clip the gradient's norm to this.", 1),
    "eval_every": _Setting(
        int, "Measure dev perplexity and save a checkpoint every N steps.", _BY_SCHEDULE
    ),
    "seed": _Setting(int, "The seed of the weights, the batch order, dropout and any noise.", 0),
}
STOP_AT = Flag(
    "--stop-at STEP",
    "Pause at this step and write the model. Run again without this flag to go on.",
    type=int,
)


def setting_flag(name: str, other_default: object = None) -> Flag:
    """Returns the flag of a training setting.

    Args:
        name: A field of `TrainingSettings`.
        other_default: The default to show, for a command whose default is not that of `train`.
    """
    setting = _SETTINGS[name]
    placeholder = "N" if setting.type is int else "X"
    return Flag(
        f"--{name.replace('_', '-')} {placeholder}",
        setting.meaning,
        shown_default=other_default or setting.shown_default,
        type=setting.type,
    )


@command(
    TextInput("files FILE", 'Files of sentences, or a folder from "sentspace prepare".', nargs="+"),
    Flag("--output FOLDER", "The folder to write the model to.", required=True),
    TextInput(
        "--dev FILE",
        "The text to measure perplexity on.",
        shown_default="a prepared folder's dev part, or else held-out sentences",
    ),
    Flag(
        "--preset NAME",
        "The model's size: small, medium or large, for two layers of 256, 512 or 1,024 units.",
        choices=PRESETS,
        default="small",
    ),
    Flag(
        "--schedule NAME",
        "The learning rate's schedule. fast warms up and then decays. paper starts at 0.0001, and "
        "halves the rate whenever dev perplexity rises.",
        choices=SCHEDULES,
        default="fast",
    ),
    Flag("--init MODEL", "Start from this model's weights and tokenizer."),
    switch("--lowercase", "Lowercase the text, both now and whenever the model is used."),
    Flag(
        "--dtype NAME",
        "The type of the weights on disk: float32 or float16.",
        shown_default="as this run last wrote them, or float32",
        choices=DTYPES,
    ),
    switch(
        "--mixed-precision",
        "Multiply matrices in bfloat16, which is faster on hardware that supports it.",
    ),
    STOP_AT,
    OVERWRITE,
    Group("size and training", *map(setting_flag, _SETTINGS)),
    options.reading(),
    options.HOSTS,
    examples=[
        "sentspace train examples/documents.txt --units 32 --steps 20 --output tiny-lstm",
        'sentspace score --model tiny-lstm --text "The ferry left."',
    ],
    resumes=True,
)
def train(args: Namespace) -> None:
    """Trains an LSTM language model on text files.

    Other commands take the resulting folder as their --model. If training is interrupted, run the
    same command again and it resumes. The example is too small to learn anything.
    """
    changes = values(args, ["lowercase", *_SETTINGS])
    settings = TrainingSettings.create(args.preset, args.schedule, **changes)
    others = values(
        args, ["dev", "init", "dtype", "mixed_precision", "stop_at", "overwrite", "progress"]
    )
    ss.enable_compilation_cache()
    result = ss.train(args.files, args.output, settings, **others)
    if is_leader():
        print_result(args.output, result)


def print_result(output: str, result: "TrainingResult") -> None:
    """Prints one line with the step and the dev perplexity that a training run has reached."""
    steps = f"step {result.step:,} of {result.total_steps:,}"
    print(f"{printable(output)}: {steps}, dev perplexity {result.dev_perplexity:.2f}")
