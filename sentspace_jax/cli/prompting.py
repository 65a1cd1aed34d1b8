"""The flags for prompts, and reading them with their texts."""

import dataclasses
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from sentspace_jax.cli import options, prompt_files as files
from sentspace_jax.cli.command import values
from sentspace_jax.cli.flags import Flag, Group, many, switch, toggle
from sentspace_jax.errors import InputError
from sentspace_jax.text.reading import Line

CHAT = toggle("--chat", "the prompts are a user's messages, for the model's chat template")
PROMPTS = Group(
    "prompts",
    many("--prompt S", "what comes before the text: one for all, or one for each", default=[]),
    Flag("--prompt-column NAME", "or the column of INPUT that holds each text's"),
    CHAT,
    toggle("--end", "whether an end token must follow the text (default: yes)"),
)
SHARED = switch("--shared", "fit one vector for all texts together")
ONLY_PROMPTS = Group(
    "prompts",
    many("--prompt S", "a prompt; may be repeated", default=[]),
    Flag("--prompt-column NAME", "the column of the file that holds them; like --column"),
    CHAT,
    note="By default, those that the vectors were fitted with.",
)


def read_pairs(args: Namespace, default: Sequence[str] = ()) -> tuple[list[Line], dict[str, Any]]:
    """Reads `TEXTS` and `PROMPTS`: the texts, and the library's options for what was given."""
    prompts = args.prompt or None
    if args.prompt_column is not None:
        if args.input is None or args.text or prompts:
            raise InputError("--prompt-column reads INPUT alone, so it takes no --text or --prompt")
        lines, prompts = files.read_prompted(args.input, args.prompt_column)
    elif args.input is None:
        lines = options.read_texts(args, () if prompts else default)
    else:
        lines = [*files.read_texts(args.input), *(Line(0, text) for text in args.text)]
    if prompts and len(prompts) not in (1, len(lines)):  # before a model is downloaded
        raise InputError(
            f"{len(prompts)} prompts do not pair with {len(lines)} texts: "
            "give one --prompt for each, or one for all"
        )
    given = {"prompts": prompts} | values(args, ["chat", "end", "shared"])
    return lines, {name: value for name, value in given.items() if value is not None}


def read_prompts(args: Namespace, *, texts_first: bool = False) -> list[Line]:
    """Reads `ONLY_PROMPTS`: those of the command's file, and then each --prompt."""
    file = args.input
    if args.prompt_column is not None:
        if file is None:
            raise InputError("--prompt-column names a column, so it needs a file of prompts")
        file = dataclasses.replace(file, column=args.prompt_column)
    lines = [] if file is None else files.read_prompts(file, texts_first=texts_first)
    return [*lines, *(Line(0, text) for text in args.prompt)]
