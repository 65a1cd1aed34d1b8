"""Print each sentence's translation."""

import argparse

from sentspace_jax.cli import inputs
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.seq2seq import flags
from sentspace_jax.cli.terminal import print_texts
from sentspace_jax.storage.files import write_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_folder_flags(parser)
    inputs.add_text_flags(parser)
    flags.add_search_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, arguments.input, arguments.folder, arguments.model)
    lines = inputs.read_texts(arguments)
    found = flags.load_folder(arguments).translate(
        [line.text for line in lines], **flags.search_options(arguments)
    )
    if arguments.output:
        write_rows(
            arguments.output,
            (
                {"source": line.text, "translation": text, "line": line.number or None}
                for line, text in zip(lines, found, strict=True)
            ),
        )
    print_texts(found)
    return 0
