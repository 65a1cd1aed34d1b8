"""Reads the files of the command `learn`: its examples, and the text to keep."""

import dataclasses
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.learning.arguments import Examples, answers_to_imitate
from sentspace_jax.text.reading import TextFile, prompted
from sentspace_jax.text.reading.columns import fold_name
from sentspace_jax.text.reading.minimal_pairs import read_pairs
from sentspace_jax.text.reading.texts import naming_line

# Under --imitate, a --column with one of these names cannot be meant for answers.
_PROMPT_NAMES = ("prompt", "prompts", "question", "instruction", "input")


def read_examples(file: TextFile, args: Namespace) -> Examples:
    """Reads INPUT or the file of --dev as the flags say: as answers, as pairs or as prompts."""
    if args.prompt is not None and (args.prompt_column is not None or args.imitate is not None):
        raise InputError("--prompt serves all answers, so it takes no --prompt-column or --imitate")
    if not args.prompts and (args.prompt_column is not None or args.imitate is not None):
        raise InputError(
            "--no-prompts reads no prompts, so it takes no --prompt-column or --imitate"
        )
    if args.imitate is not None:
        return _prompts(file, args)
    return _answers(file, args) if args.rejected_column is None else _pairs(file, args)


def read_kept(args: Namespace) -> list[Any] | None:
    """Reads the file of --keep. Of the flags that describe INPUT, only --encoding applies to it."""
    if args.keep is None:
        if args.keep_column is not None:
            raise InputError("--keep-column names a column, so it needs --keep")
        return None
    file = TextFile(args.keep.path, column=args.keep_column, encoding=args.encoding)
    chat = bool(args.chat)
    return [
        line.text for line in prompted.read_prompts_alone(file, chat=chat, texts_first=not chat)
    ]


def _answers(file: TextFile, args: Namespace) -> Examples:
    has_one_prompt = args.prompt is not None
    rows = prompted.read_prompted(
        file,
        args.prompt_column,
        chat=bool(args.chat),
        replaces_prompts=has_one_prompt,
        needs_prompts=bool(args.chat) and not has_one_prompt,
        seeks_prompts=not has_one_prompt,
    )
    own = [row.prompt if args.prompts else None for row in rows]
    prompts = _chosen_prompts(file, own, args.prompt)
    return Examples([row.text for row in rows], prompts, None, _names(file, rows))


def _pairs(file: TextFile, args: Namespace) -> Examples:
    pairs = read_pairs(
        dataclasses.replace(file, column=None),
        good_column=file.column,
        bad_column=args.rejected_column,
        prompt_column=args.prompt_column,
        prompts=args.prompts,
        flags=("--column", "--rejected-column"),
    )
    prompts = _chosen_prompts(file, [pair.prompt for pair in pairs], args.prompt)
    for pair in pairs:
        with naming_line(file, pair.line or 0):
            pair._replace(prompt=pair.prompt or args.prompt).check_suits(bool(args.chat))
    rejected_prompts = None
    if any(pair.bad_prompt for pair in pairs):
        rejected_prompts = [pair.bad_prompt or pair.prompt for pair in pairs]
    chosen = [pair.good for pair in pairs]
    rejected = [pair.bad for pair in pairs]
    return Examples(chosen, prompts, rejected, _names(file, pairs), rejected_prompts)


def _prompts(file: TextFile, args: Namespace) -> Examples:
    column = args.prompt_column
    if column is None and fold_name(str(file.column)) in _PROMPT_NAMES:
        column = file.column
    elif file.column is not None:
        raise _no_answers("--column names answers")
    if args.rejected_column is not None:
        raise _no_answers("--rejected-column names answers")
    read = prompted.read_unanswered if column is None else prompted.read_prompts_alone
    lines = read(dataclasses.replace(file, column=column), chat=bool(args.chat))
    if lines is None:
        raise _no_answers(f"{file} holds answers too")
    names = [f"{file}, line {line.number:,}" for line in lines]
    return Examples(None, [line.text for line in lines], None, names)


def _no_answers(cause: str) -> InputError:
    return answers_to_imitate(cause, "name only the prompts with --prompt-column")


def _chosen_prompts(file: TextFile, own: list[Any], for_all: str | None) -> list[Any] | None:
    """Returns a file's `own` prompts, or the one `for_all` its rows, or None if there are none."""
    if all(prompt is None for prompt in own):
        return None if for_all is None else [for_all] * len(own)
    if for_all is not None:
        raise InputError(f"{file} has prompts of its own, so it takes no --prompt")
    return ["" if prompt is None else prompt for prompt in own]


def _names(file: TextFile, rows: Iterable[Any]) -> list[str]:
    return [f"{file}, line {row.line:,}" for row in rows]
