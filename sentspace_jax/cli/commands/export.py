"""Taking vectors to other tools."""

from argparse import Namespace
from collections.abc import Iterable

import sentspace_jax as ss
from sentspace_jax.cli.command import command
from sentspace_jax.cli.flags import Flag, Input, Output
from sentspace_jax.text.reading.source import STANDARD_INPUT


class _FileOrFolder(Output):
    def check(self, args: Namespace, sources: Iterable[str]) -> None:
        # An adapter is a folder, which the library checks.
        if args.format != "peft" or args.output == STANDARD_INPUT:
            super().check(args, sources)


@command(
    Input("vectors V.npz", "a file from sentspace encode"),
    Flag(
        "--format",
        "gguf for llama.cpp, peft for a prefix, safetensors for anything else",
        choices=("gguf", "peft", "safetensors"),
        required=True,
    ),
    _FileOrFolder("--output PATH", "a file, or for peft a folder", required=True),
    Flag("--row N", "which vector, from 0 (default: the only one; safetensors: all)", type=int),
    Input("--model", "where the model is, if it has moved"),
)
def export(args: Namespace) -> None:
    """Write saved vectors for llama.cpp, PEFT or another tool."""
    vectors = ss.Vectors.load(args.vectors)
    ss.export_vectors(vectors, args.output, format=args.format, row=args.row, model=args.model)
