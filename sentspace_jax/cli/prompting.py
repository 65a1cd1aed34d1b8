"""The flags for prompts, and the functions that read prompts and their texts from them."""

import dataclasses
import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import sentspace_jax as ss
from sentspace_jax.cli import options
from sentspace_jax.cli.command import values
from sentspace_jax.cli.flags import Flag, Group, many, switch, toggle
from sentspace_jax.errors import InputError
from sentspace_jax.storage.prompts import NO_PROMPTS, StoredPrompts
from sentspace_jax.text.display import counted
from sentspace_jax.text.messages import ChatSettings
from sentspace_jax.text.reading import Line, prompted

_PROMPTS_NOTE = "A prompt is text that the model reads first, and does not have to say itself."
CHAT = (
    toggle(
        "--chat",
        "Whether each prompt is a user's message or a list of messages, to go through the model's "
        "chat template. Records of messages, ShareGPT and Alpaca then need no column flags.",
    ),
    Flag("--system S", "In a chat, a system message to put before each prompt."),
    Flag(
        "--chat-template-kwargs JSON",
        """Variables for the chat template, as in '{"enable_thinking": false}'.""",
    ),
)
PROMPTS = Group(
    "prompts",
    many("--prompt S", "A prompt. Give one for all texts, or one for each text.", default=[]),
    Flag("--prompt-column NAME", "The column of INPUT that holds each text's prompt."),
    *CHAT,
    toggle("--end", "Whether the end token must follow the text.", shown_default="yes"),
    note=_PROMPTS_NOTE,
)
SHARED = switch(
    "--shared",
    "Fit one vector that says all the texts exactly, each after its own prompt. To change how the "
    'model answers other prompts, use "sentspace learn".',
)
ONLY_PROMPTS = Group(
    "prompts",
    many("--prompt S", "A prompt. May be repeated.", default=[]),
    Flag("--prompt-column NAME", "The column to read from the file of prompts."),
    *CHAT,
    note=f"{_PROMPTS_NOTE} By default, vectors keep the prompts that they were fitted with.",
)


def fitted_prompts(args: Namespace) -> StoredPrompts:
    """Returns what the file of --vectors records about prompts, without loading its model."""
    return NO_PROMPTS if args.vectors is None else ss.Vectors.load(args.vectors).framing


def chat_options(args: Namespace, fitted: StoredPrompts = NO_PROMPTS) -> dict[str, Any]:
    """Reads and checks the flags in `CHAT`, before a model is loaded.

    Args:
        args: The parsed flags.
        fitted: The prompts of the command's vectors, which decide unless --chat is given.

    Returns:
        The library's keyword arguments `chat`, `system` and `chat_template_kwargs`.
    """
    kwargs = None
    if args.chat_template_kwargs is not None:
        try:
            kwargs = json.loads(args.chat_template_kwargs)
        except (ValueError, RecursionError) as error:
            raise InputError(
                """--chat-template-kwargs takes JSON, as in '{"enable_thinking": false}', """
                f"not {args.chat_template_kwargs!r:.60}"
            ) from error
    chat = fitted.chat if args.chat is None else args.chat
    ChatSettings(args.system, kwargs).checked(chat)
    return {"chat": chat, "system": args.system, "chat_template_kwargs": kwargs}


def texts_and_prompts(
    args: Namespace, default: Sequence[str] = (), fitted: StoredPrompts = NO_PROMPTS
) -> tuple[list[Line], dict[str, Any]]:
    """Reads texts and their prompts, from the flags in `options.TEXTS` and `PROMPTS`.

    Args:
        args: The parsed flags.
        default: The texts to use if the flags give neither texts nor prompts.
        fitted: The prompts of the command's vectors, which serve texts that have none.

    Returns:
        The texts, and the library's keyword arguments for prompts, with `end` and `shared`. Those
        that are None, or that the command has no flag for, are left out.
    """
    chat = chat_options(args, fitted)
    prompts = args.prompt or None
    if args.prompt_column is not None and (args.input is None or args.text or prompts):
        raise InputError("--prompt-column reads INPUT alone, so it takes no --text or --prompt")
    if args.input is None:
        lines = options.read_texts(args, () if prompts else default)
    else:
        rows = prompted.read_prompted(
            args.input,
            args.prompt_column,
            chat=chat["chat"],
            replaces_prompts=bool(prompts),
            needs_prompts=chat["chat"] and not prompts and not fitted.prompts,
        )
        lines = [*(Line(row.line, row.text) for row in rows), *(Line(0, s) for s in args.text)]
        if rows[0].prompt is not None:
            if args.text or prompts:
                raise InputError(
                    f"{args.input} has prompts of its own, so it takes no --text or --prompt"
                )
            prompts = [row.prompt for row in rows]
    # The library checks this too, but only after the model has been downloaded.
    if prompts and len(prompts) not in (1, len(lines)):
        raise InputError(
            f"{len(prompts)} prompts do not pair with {counted(len(lines), 'text')}: "
            "give one --prompt for each, or one for all"
        )
    given = {"prompts": prompts} | chat | values(args, ["end", "shared"])
    return lines, {name: value for name, value in given.items() if value is not None}


def prompts_alone(args: Namespace, chat: bool, *, texts_first: bool = False) -> list[Line]:
    """Reads the flags in `ONLY_PROMPTS`: the prompts of the command's file, then each --prompt.

    Args:
        args: The parsed flags.
        chat: Whether the prompts will go through the chat template.
        texts_first: Whether to prefer the file's column `text` to its column `prompt`.
    """
    file = args.input
    if args.prompt_column is not None:
        if file is None:
            raise InputError("--prompt-column names a column, so it needs a file of prompts")
        file = dataclasses.replace(file, column=args.prompt_column)
    lines = (
        []
        if file is None
        else prompted.read_prompts_alone(file, chat=chat, texts_first=texts_first)
    )
    return [*lines, *(Line(0, text) for text in args.prompt)]
