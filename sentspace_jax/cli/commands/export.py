"""Taking vectors to other tools."""

from argparse import Namespace

import sentspace_jax as ss
from sentspace_jax.cli.command import command
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, Input, switch


@command(
    Input("vectors V.npz", "a file from sentspace encode"),
    Flag(
        "--format",
        "gguf for llama.cpp, peft for a prefix, safetensors for anything else",
        choices=("gguf", "peft", "safetensors"),
        required=True,
    ),
    Flag("--output PATH", "a .gguf or .safetensors file, or for peft a folder", required=True),
    OVERWRITE,
    Flag("--row N", "which vector, from 0 (default: the only one; safetensors: all)", type=int),
    Input("--model", "where the model is, if it has moved"),
    Group(
        "refitting",
        Flag(
            "--margin M",
            "the lead, in logits, that each token must have (default: what the format needs)",
            type=float,
        ),
        switch("--as-is", "export z unchanged, whether or not the other tool says its text"),
        note="A recovered vector whose margin is too small for the other tool is refitted first. "
        "The vector file is not changed.",
        exclusive=True,
    ),
)
def export(args: Namespace) -> None:
    """Write saved vectors for llama.cpp, PEFT or another tool."""
    vectors = ss.Vectors.load(args.vectors)
    ss.export_vectors(
        vectors,
        args.output,
        format=args.format,
        row=args.row,
        model=args.model,
        margin=args.margin,
        as_is=args.as_is,
        overwrite=args.overwrite,
    )
