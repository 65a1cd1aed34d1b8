"""The flags for prompts, and the functions that read prompts and their texts from them."""

import dataclasses
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from sentspace_jax.cli import options, prompt_files as files
from sentspace_jax.cli.command import values
from sentspace_jax.cli.flags import Flag, Group, many, switch, toggle
from sentspace_jax.errors import InputError
from sentspace_jax.text.display import counted
from sentspace_jax.text.reading import Line

_PROMPTS_NOTE = "A prompt is text that the model reads first, and does not have to say itself."
CHAT = toggle(
    "--chat", "Whether each prompt is a user's message, to go through the model's chat template."
)
PROMPTS = Group(
    "prompts",
    many("--prompt S", "A prompt. Give one for all texts, or one for each text.", default=[]),
    Flag("--prompt-column NAME", "The column of INPUT that holds each text's prompt."),
    CHAT,
    toggle("--end", "Whether the end token must follow the text.", shown_default="yes"),
    note=_PROMPTS_NOTE,
)
SHARED = switch("--shared", "Fit one vector for all texts together, each after its own prompt.")
ONLY_PROMPTS = Group(
    "prompts",
    many("--prompt S", "A prompt. May be repeated.", default=[]),
    Flag("--prompt-column NAME", "The column to read from the file of prompts."),
    CHAT,
    note=f"{_PROMPTS_NOTE} By default, vectors keep the prompts that they were fitted with.",
)


def read_pairs(args: Namespace, default: Sequence[str] = ()) -> tuple[list[Line], dict[str, Any]]:
    """Reads texts and their prompts, from the flags in `options.TEXTS` and `PROMPTS`.

    Args:
        args: The parsed flags.
        default: The texts to use if the flags give neither texts nor prompts.

    Returns:
        The texts, and the library's keyword arguments `prompts`, `chat`, `end` and `shared`. Those
        that are None, or that the command has no flag for, are left out.
    """
    prompts = args.prompt or None
    if args.prompt_column is not None:
        if args.input is None or args.text or prompts:
            raise InputError("--prompt-column reads INPUT alone, so it takes no --text or --prompt")
        lines, prompts = files.read_prompted(args.input, args.prompt_column)
    elif args.input is None:
        lines = options.read_texts(args, () if prompts else default)
    else:
        lines = [*files.read_texts(args.input), *(Line(0, text) for text in args.text)]
    # The library checks this too, but only after the model has been downloaded.
    if prompts and len(prompts) not in (1, len(lines)):
        raise InputError(
            f"{len(prompts)} prompts do not pair with {counted(len(lines), 'text')}: "
            "give one --prompt for each, or one for all"
        )
    given = {"prompts": prompts} | values(args, ["chat", "end", "shared"])
    return lines, {name: value for name, value in given.items() if value is not None}


def read_prompts(args: Namespace, *, texts_first: bool = False) -> list[Line]:
    """Reads the flags in `ONLY_PROMPTS`: the prompts of the command's file, then each --prompt.

    Args:
        args: The parsed flags.
        texts_first: Whether to prefer the file's column `text` to its column `prompt`.
    """
    file = args.input
    if args.prompt_column is not None:
        if file is None:
            raise InputError("--prompt-column names a column, so it needs a file of prompts")
        file = dataclasses.replace(file, column=args.prompt_column)
    lines = [] if file is None else files.read_prompts(file, texts_first=texts_first)
    return [*lines, *(Line(0, text) for text in args.prompt)]
