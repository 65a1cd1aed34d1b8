"""Trains and uses an encoder that maps a sentence to a vector.

The encoder computes a vector in one pass, with no search. A decoder turns that vector into a
translation, or into the same sentence. The decoder is either trained with the encoder or a frozen
language model. The examples are too small to learn anything.
"""

import dataclasses
import itertools
from argparse import Namespace

import sentspace_jax as ss
from sentspace_jax.cli import options, printing
from sentspace_jax.cli.command import command, still_free, values
from sentspace_jax.cli.commands.space import LENGTH_PENALTY
from sentspace_jax.cli.commands.training import STOP_AT, print_result, setting_flag
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, Input, Output, TextInput, switch
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_TRANSLATION_BEAM
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.outputs import FIGURE_SUFFIXES
from sentspace_jax.text.bleu import TOKENIZERS
from sentspace_jax.text.reading import TextFile, iter_sentences
from sentspace_jax.text.reading.pairs import read_parallel
from sentspace_jax.training.settings import SEQ2SEQ, seq2seq_settings

_SETTINGS = [*SEQ2SEQ, "steps", "sentences", "max_tokens", "clip_norm", "seed"]
_FOLDER = (
    Input("folder FOLDER", 'The folder that "sentspace seq2seq train" wrote.'),
    Input("--model", "Where the frozen model is now, if its folder has moved."),
)
_SOURCE = TextInput("source SOURCE", "A file of source sentences.")
_READING_PAIRS = options.reading(
    Flag("--target-column NAME", "The column of the targets, if it differs from --column."),
    Flag(
        "--target-side NAME",
        "The side of a WMT file that holds the targets. --side is that of the sources.",
        shown_default="ref",
    ),
)
_SEARCH = (
    Flag("--beam N", "The width of the beam search.", default=DEFAULT_TRANSLATION_BEAM),
    LENGTH_PENALTY,
    options.max_tokens("The most tokens in a translation."),
)
# The examples of each command begin by training this encoder.
_TRAIN_EXAMPLE = "sentspace seq2seq train examples/documents.txt --units 32 --steps 20 --output enc"


@command(
    _SOURCE,
    TextInput(
        "target TARGET",
        "A file with the target of each source, line by line.",
        shown_default="each source is its own target",
        nargs="?",
    ),
    Flag("--output FOLDER", "The folder to write the encoder to.", required=True),
    TextInput(
        "--dev FILE",
        "The dev sources, followed by any file of their targets.",
        shown_default="held-out pairs",
        nargs="+",
    ),
    switch("--lowercase", "Lowercase the text, both now and when translating."),
    STOP_AT,
    OVERWRITE,
    Group(
        "frozen decoder",
        Input("--model", "Train the encoder to make vectors for this frozen language model."),
        *options.SPACE,
        note="Without --model, an LSTM decoder is trained together with the encoder.",
    ),
    Group("size and training", *(setting_flag(name, SEQ2SEQ.get(name)) for name in _SETTINGS)),
    _READING_PAIRS,
    examples=[_TRAIN_EXAMPLE],
    resumes=True,
)
def train(args: Namespace) -> None:
    """Trains an encoder, with its own decoder or for a frozen model.

    If training is interrupted, run the same command again and it resumes. The example is too small
    to learn anything.
    """
    settings = seq2seq_settings(**values(args, ["lowercase", *_SETTINGS]))
    if args.model is None and options.shapes_the_space(args):
        raise InputError("--site, --dim and --projection-seed need a frozen --model")
    ss.enable_compilation_cache()
    result = ss.seq2seq.train(
        _sides(args, args.source, args.target),
        args.output,
        settings,
        frozen=None if args.model is None else ss.load(args.model, **values(args, options.SPACE)),
        dev=args.dev and _sides(args, *args.dev),
        stop_at=args.stop_at,
        overwrite=args.overwrite,
        progress=args.progress,
    )
    print_result(args.output, result)


@command(
    *_FOLDER,
    *options.TEXTS,
    options.rows(),
    *_SEARCH,
    examples=[_TRAIN_EXAMPLE, 'sentspace seq2seq translate enc --text "The ferry left."'],
)
def translate(args: Namespace) -> None:
    """Prints the translation of each sentence, line for line."""
    lines = options.read_texts(args, blanks="keep")
    sources = [line.text for line in lines]
    numbers = [line.number or None for line in lines]
    search = values(args, [*_SEARCH, "progress"])
    said = iter(_load(args).translate([text for text in sources if text.strip()], **search))
    found = [next(said) if text.strip() else "" for text in sources]
    printing.save_rows(args, printing.as_rows(source=sources, translation=found, line=numbers))
    printing.print_texts(found)


@command(
    *_FOLDER,
    _SOURCE,
    TextInput("reference REFERENCE", "A file with the right translations, line by line."),
    options.rows(),
    Flag("--seed N", "The seed of the shuffle.", default=0),
    Flag(
        "--tokenize NAME",
        f"sacrebleu's tokenizer: {', '.join(TOKENIZERS)}.",
        shown_default="the one that suits the references' script",
        choices=TOKENIZERS,
    ),
    *_SEARCH,
    _READING_PAIRS,
    examples=[
        _TRAIN_EXAMPLE,
        "sentspace seq2seq score enc examples/sentences.txt examples/sentences.txt",
    ],
)
def score(args: Namespace) -> None:
    """Translates a file, and prints the BLEU of the translations.

    The column shuffled is the BLEU after the sources are shuffled. It shows what a model would get
    by ignoring its source.
    """
    pairs = read_parallel(*_sides(args, args.source, args.reference))
    sources = [source.text for source, _ in pairs]
    references = [reference.text for _, reference in pairs]
    found = _load(args).score(
        sources, references, **values(args, [*_SEARCH, "seed", "tokenize", "progress"])
    )
    numbers = [source.number for source, _ in pairs]
    rows = printing.as_rows(
        source=sources, reference=references, translation=found.translations, line=numbers
    )
    printing.save_rows(args, rows)
    totals = found._asdict() | {"sentences": len(sources)}
    printing.print_table([totals], bleu=".1f", shuffled=".1f", sentences="d", signature="s")


@command(
    *_FOLDER,
    TextInput("input INPUT", "A file of sentences. Give - for standard input."),
    Output("--output S.npy", "Write the states, with a row for each sentence.", [".npy"]),
    Output("--plot P.png", "Draw the states' first two principal components.", FIGURE_SUFFIXES),
    options.reading(),
    examples=[
        _TRAIN_EXAMPLE,
        "sentspace seq2seq states enc examples/paraphrases.de.txt --plot states.png",
    ],
)
def states(args: Namespace) -> None:
    """Saves or plots the encoder's last state for each sentence.

    Blank lines in INPUT divide it into groups of paraphrases. The command then also counts the
    sentences whose nearest neighbour is in their own group.
    """
    if args.output is None and args.plot is None:
        raise InputError("give --output S.npy, --plot P.png or both")
    lines = list(iter_sentences(args.input))
    import numpy as np

    from sentspace_jax.analysis import paraphrases

    if args.plot:
        from sentspace_jax.analysis import plotting

        plotting.figure_format(args.plot)
    gaps = (after.number > before.number + 1 for before, after in itertools.pairwise(lines))
    groups = list(itertools.accumulate(gaps, initial=0))
    texts = [line.text for line in lines]
    found = _load(args).states(texts)
    if args.output:
        with atomic_write(still_free(args, args.output)) as file:
            np.save(file, found)
    if args.plot:
        figure = paraphrases.plot_states(found, texts, groups)
        plotting.save_figure(figure, still_free(args, args.plot))
    if 0 < groups[-1] < len(texts) - 1:
        close = paraphrases.nearest_in_group(found, groups).sum()
        print(f"{close} of {len(texts)} sentences lie nearest to one of their own group")


def _load(args: Namespace) -> "ss.seq2seq.EncoderDecoder":
    ss.enable_compilation_cache()
    return ss.seq2seq.load(args.folder, args.model)


def _sides(args: Namespace, *given: TextFile | None) -> list[TextFile]:
    """Returns the file of sources, and any file of targets with its own column or side.

    With --target-column or --target-side, a single file holds both, and is returned twice.
    """
    files = [file for file in given if file is not None]
    has_no_targets = len(files) == 1 and args.target_column is None and args.target_side is None
    # More than two files are passed on as they are, for the library to refuse.
    if has_no_targets or len(files) > 2:
        return files
    column = files[-1].column if args.target_column is None else args.target_column
    return [files[0], dataclasses.replace(files[-1], column=column, side=args.target_side)]
