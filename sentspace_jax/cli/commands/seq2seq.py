"""Train and use an encoder-decoder, whose decoder is trained with it or frozen."""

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
    Input("folder FOLDER", "what seq2seq train wrote"),
    Input("--model", "the frozen model, if its folder has moved"),
)
_SOURCE = TextInput("source SOURCE", "a sentence a line")
_TARGET = (
    Flag("--target-column NAME", "where it differs from --column"),
    Flag("--target-side NAME", "of a WMT file (default: ref); --side is the sources'"),
)
_SEARCH = (
    Flag("--beam N", "beam width", default=DEFAULT_TRANSLATION_BEAM),
    LENGTH_PENALTY,
    options.max_tokens(),
)


@command(
    _SOURCE,
    TextInput("target TARGET", "line by line (default: the sources)", nargs="?"),
    Flag("--output FOLDER", "run again to resume", required=True),
    OVERWRITE,
    TextInput("--dev FILE", "dev sources and targets (default: held out)", nargs="+"),
    *(setting_flag(name, SEQ2SEQ.get(name)) for name in _SETTINGS),
    switch("--lowercase", "lowercase now and when translating"),
    STOP_AT,
    options.reading(),
    *_TARGET,
    Group(
        "frozen decoder",
        Input("--model", "the encoder emits z for this frozen model"),
        *options.SPACE,
        note="Without --model, a decoder is trained.",
    ),
    resumes=True,
)
def train(args: Namespace) -> None:
    """Train an encoder, with a decoder of its own or for a frozen model."""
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


@command(*_FOLDER, *options.TEXTS, options.rows(), *_SEARCH)
def translate(args: Namespace) -> None:
    """Print each sentence's translation, line for line."""
    lines = options.read_texts(args, blanks="keep")
    sources, numbers = [line.text for line in lines], [line.number or None for line in lines]
    search = values(args, [*_SEARCH, "progress"])
    said = iter(_load(args).translate([text for text in sources if text.strip()], **search))
    found = [next(said) if text.strip() else "" for text in sources]
    printing.save_rows(args, printing.as_rows(source=sources, translation=found, line=numbers))
    printing.print_texts(found)


@command(
    *_FOLDER,
    _SOURCE,
    TextInput("reference REFERENCE", "their translations, line by line"),
    Flag("--seed N", "seed of the shuffle", default=0),
    Flag("--tokenize", "sacrebleu's (default: by the references' script)", choices=TOKENIZERS),
    options.rows(),
    *_SEARCH,
    options.reading(),
    *_TARGET,
)
def score(args: Namespace) -> None:
    """Translate a file, and print its BLEU beside that of shuffled sources."""
    pairs = read_parallel(*_sides(args, args.source, args.reference))
    sources, references = ([pair[side].text for pair in pairs] for side in (0, 1))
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
    TextInput("input INPUT", "a file of sentences, or - for stdin"),
    options.reading(),
    Output("--output S.npy", "write the states, one row for each sentence", [".npy"]),
    Output("--plot P.png", "draw their first two principal components", FIGURE_SUFFIXES),
)
def states(args: Namespace) -> None:
    """Export and plot the encoder's last states. Blank lines part groups of paraphrases."""
    if args.output is None and args.plot is None:
        raise InputError("give --output S.npy, --plot P.png or both")
    lines = list(iter_sentences(args.input))
    import numpy as np

    from sentspace_jax.analysis import paraphrases

    if args.plot:
        from sentspace_jax.analysis import plotting

        plotting.figure_format(args.plot)
    gaps = (after.number > before.number + 1 for before, after in itertools.pairwise(lines))
    texts, groups = [line.text for line in lines], list(itertools.accumulate(gaps, initial=0))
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
    """The sources and any targets. With --target-column or --target-side, one file holds both."""
    files = [file for file in given if file is not None]
    if len(files) > 2 or (len(files), args.target_column, args.target_side) == (1, None, None):
        return files
    column = files[-1].column if args.target_column is None else args.target_column
    return [files[0], dataclasses.replace(files[-1], column=column, side=args.target_side)]
