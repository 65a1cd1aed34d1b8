"""Translate a file, and print its BLEU beside that of shuffled sources."""

import argparse

from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.seq2seq import flags
from sentspace_jax.cli.terminal import print_table
from sentspace_jax.storage.files import write_rows
from sentspace_jax.text.reading.parallel import read_parallel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_folder_flags(parser)
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a sentence a line")
    add("reference", metavar="REFERENCE", help="their translations, line by line")
    add("--seed", type=int, default=0, metavar="N", help="seed of the shuffle (default: 0)")
    flags.add_search_flags(parser)
    flags.add_parallel_flags(parser, "source", "reference")


def run(arguments: argparse.Namespace) -> int:
    files = flags.sides(arguments, arguments.source, arguments.reference)
    check_output(arguments.output, *files, arguments.folder, arguments.model)
    pairs = read_parallel(*files)
    sources, references = ([pair[side].text for pair in pairs] for side in (0, 1))
    found = flags.load_folder(arguments).score(
        sources, references, seed=arguments.seed, **flags.search_options(arguments)
    )
    if arguments.output:
        keys = "source", "reference", "translation", "line"
        lines = (source.number for source, _ in pairs)
        rows = zip(sources, references, found.translations, lines, strict=True)
        write_rows(arguments.output, (dict(zip(keys, row, strict=True)) for row in rows))
    print_table(
        ["bleu", "shuffled", "sentences", "signature"],
        [[f"{found.bleu:.1f}", f"{found.shuffled:.1f}", len(sources), found.signature]],
    )
    return 0
