"""The command that writes vectors in the formats of other tools."""

from argparse import Namespace

import sentspace_jax as ss
from sentspace_jax.cli import options
from sentspace_jax.cli.command import command
from sentspace_jax.cli.commands.space import ENCODE_EXAMPLE
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, switch


@command(
    options.VECTOR_FILE,
    Flag(
        "--format NAME",
        "gguf writes a control vector for llama.cpp, from a transformer's block site. peft writes "
        "a prompt-tuning adapter, from a prefix site. safetensors writes a plain tensor, from any "
        "site or an LSTM.",
        choices=("gguf", "peft", "safetensors"),
        required=True,
    ),
    Flag("--output PATH", "A .gguf or .safetensors file, or a folder for peft.", required=True),
    Flag(
        "--row N",
        "The vector to export, counted from 0.",
        shown_default="the file's only vector, or all of them for safetensors",
        type=int,
    ),
    options.STRENGTH,
    options.MOVED_MODEL,
    OVERWRITE,
    Group(
        "refitting",
        Flag(
            "--margin M",
            "The lead, in logits, that every token must have.",
            shown_default="what the format needs",
            type=float,
        ),
        switch("--as-is", "Export the vector unchanged, even if the other tool says other text."),
        note="Other tools round differently, so each token of a text must lead the next best by a "
        "margin. A vector that gives its text with too little lead is fitted further first. The "
        "vector file is not changed.",
        exclusive=True,
    ),
    examples=[
        ENCODE_EXAMPLE,
        "sentspace export owl.npz --format safetensors --output owl.safetensors",
    ],
)
def export(args: Namespace) -> None:
    """Writes saved vectors for llama.cpp, PEFT or another tool."""
    strength = options.read_strength(args)
    vectors = options.load_vectors(args)
    ss.export_vectors(
        vectors,
        args.output,
        format=args.format,
        row=args.row,
        strength=strength,
        model=args.model,
        margin=args.margin,
        as_is=args.as_is,
        overwrite=args.overwrite,
    )
