"""Export and plot the encoder's last states. Blank lines part groups of paraphrases."""

import argparse
import itertools

from sentspace_jax.cli import inputs
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.seq2seq import flags
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.text.reading import iter_sentences


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_folder_flags(parser)
    add = parser.add_argument
    add("input", metavar="INPUT", help="a file of sentences, or - for stdin")
    inputs.add_reading_flags(parser, "input")
    add("--output", metavar="S.npy", help="write the states, one row for each sentence")
    add("--plot", metavar="P.png", help="draw their first two principal components")


def run(arguments: argparse.Namespace) -> int:
    sources = arguments.input, arguments.folder, arguments.model
    check_output(arguments.output, *sources)
    check_output(arguments.plot, *sources, flag="--plot")
    if arguments.output == arguments.plot:
        raise InputError("give --output S.npy, --plot P.png or both, with different names")
    lines = list(iter_sentences(arguments.input))
    import numpy as np

    from sentspace_jax.analysis import paraphrases

    if arguments.plot:
        from sentspace_jax.analysis import plotting

        plotting.figure_format(arguments.plot)
    gaps = (after.number > before.number + 1 for before, after in itertools.pairwise(lines))
    texts, groups = [line.text for line in lines], list(itertools.accumulate(gaps, initial=0))
    states = flags.load_folder(arguments).states(texts)
    if arguments.output:
        with atomic_write(arguments.output) as file:
            np.save(file, states)
    if arguments.plot:
        plotting.save_figure(paraphrases.plot_states(states, texts, groups), arguments.plot)
    if 0 < groups[-1] < len(texts) - 1:
        close = paraphrases.nearest_in_group(states, groups).sum()
        print(f"{close} of {len(texts)} sentences lie nearest to one of their own group")
    return 0
