"""What the commands that use a trained encoder-decoder share."""

import argparse
import dataclasses
from typing import TYPE_CHECKING, Any

from sentspace_jax.cli import inputs, options
from sentspace_jax.runtime.limits import DEFAULT_MAX_TOKENS, DEFAULT_TRANSLATION_BEAM
from sentspace_jax.text.reading import TextFile

if TYPE_CHECKING:
    from sentspace_jax.seq2seq import EncoderDecoder


def add_folder_flags(parser: argparse.ArgumentParser) -> None:
    """What `load_folder` reads."""
    parser.add_argument("folder", metavar="FOLDER", help="what seq2seq train wrote")
    parser.add_argument("--model", help="the frozen model, if its folder has moved")


def load_folder(arguments: argparse.Namespace) -> "EncoderDecoder":
    """Also starts JAX."""
    options.start_jax(arguments)
    from sentspace_jax import seq2seq

    return seq2seq.load(arguments.folder, arguments.model)


def add_parallel_flags(parser: argparse.ArgumentParser, *files: str) -> None:
    """The reading flags, and --target-column, which `sides` reads."""
    inputs.add_reading_flags(parser, *files)
    parser.add_argument("--target-column", metavar="NAME", help="where it differs from --column")


def sides(arguments: argparse.Namespace, *given: TextFile | None) -> list[TextFile]:
    """The sources and any targets. With --target-column, one table may hold both."""
    files = [file for file in given if file is not None]
    if arguments.target_column is None or len(files) > 2:
        return files
    return [files[0], dataclasses.replace(files[-1], column=arguments.target_column)]


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    """What `search_options` reads, and --output."""
    add, width = parser.add_argument, DEFAULT_TRANSLATION_BEAM
    add("--output", metavar="R.jsonl", help="also write one row for each sentence")
    add("--beam", type=int, default=width, metavar="N", help=f"beam width (default: {width})")
    options.add_max_tokens_flag(parser, f"{DEFAULT_MAX_TOKENS}, or what the model allows")


def search_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options of `translate`."""
    given = {"beam": arguments.beam, "max_tokens": arguments.max_tokens}
    return given | {"progress": not arguments.quiet}
