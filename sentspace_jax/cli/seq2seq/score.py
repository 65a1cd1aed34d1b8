"""Translate a file, and print its BLEU beside that of shuffled sources."""

import argparse

from sentspace_jax.cli import options
from sentspace_jax.cli.seq2seq import flags
from sentspace_jax.cli.terminal import print_table
from sentspace_jax.files import write_rows
from sentspace_jax.text.parallel import read_parallel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_folder_flags(parser)
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a sentence a line")
    add("reference", metavar="REFERENCE", help="their translations, line by line")
    add("--seed", type=int, default=0, metavar="N", help="seed of the shuffle (default: 0)")
    flags.add_search_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    files = arguments.source, arguments.reference
    options.check_output(arguments.output, *files, arguments.folder, arguments.model)
    sources, references = zip(*read_parallel(*files), strict=True)
    found = flags.load_folder(arguments).score(
        sources, references, seed=arguments.seed, **flags.search_options(arguments)
    )
    if arguments.output:
        keys = "source", "reference", "translation"
        rows = zip(sources, references, found.translations, strict=True)
        write_rows(arguments.output, (dict(zip(keys, row, strict=True)) for row in rows))
    print_table(
        ["bleu", "shuffled", "sentences", "signature"],
        [[f"{found.bleu:.1f}", f"{found.shuffled:.1f}", len(sources), found.signature]],
    )
    return 0
