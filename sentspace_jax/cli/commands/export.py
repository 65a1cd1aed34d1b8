"""Taking vectors to other tools."""

from argparse import Namespace

import sentspace_jax as ss
from sentspace_jax.cli.command import command
from sentspace_jax.cli.flags import Flag, Input


@command(
    Input("vectors V.npz", "a file from sentspace encode"),
    Flag(
        "--format",
        "gguf for llama.cpp, peft for a prefix, safetensors for anything else",
        choices=("gguf", "peft", "safetensors"),
        required=True,
    ),
    Flag("--output PATH", "a file, or for peft a folder", required=True),
    Flag("--row N", "which vector, from 0 (default: the only one; safetensors: all)", type=int),
    Input("--model", "where the model is, if it has moved"),
)
def export(args: Namespace) -> None:
    """Write saved vectors for llama.cpp, PEFT or another tool."""
    vectors = ss.Vectors.load(args.vectors)
    ss.export_vectors(vectors, args.output, format=args.format, row=args.row, model=args.model)
