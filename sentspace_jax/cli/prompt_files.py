"""Reading files of prompts, and of texts with their prompts.

In JSON, a text may also be a list of token ids, and a prompt a list of token ids or of messages.
"""

import logging
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.display import counted
from sentspace_jax.text.reading import Line, TextFile
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.texts import checked, line_of

logger = logging.getLogger(__name__)

_PROMPTS = Column(("prompt", "prompts"), "--prompt-column", required=False)


def read_texts(file: TextFile, default: Column = SENTENCES) -> list[Line]:
    """Reads texts without prompts.

    A text means something else without its prompt. So a file that also holds prompts is refused,
    unless the user has named the one column to read.

    Args:
        file: The file and its options.
        default: The column to read if the user named none.
    """
    columns = default.chosen(file.column), _PROMPTS
    records = list(checked(file, read_records(file, columns), "count"))
    if any(map(_has_unread_prompt, records)):
        if file.column is None:
            raise InputError(
                f"{file} holds prompts beside its texts: --prompt-column names their column, "
                "and --column alone reads the texts without them"
            )
        logger.warning(f"{file}: only the --column is read; --prompt-column adds its prompts")
    return [_line(file, record, "text") for record in records]


def read_prompts(file: TextFile, *, texts_first: bool = False) -> list[Line]:
    """Reads prompts without texts, from the column `prompt` or else the column `text`.

    Args:
        file: The file and its options.
        texts_first: Whether to look for the column `text` first.
    """
    first, second = (SENTENCES, _PROMPTS) if texts_first else (_PROMPTS, SENTENCES)
    return read_texts(file, SENTENCES._replace(names=first.names + second.names, ranked=True))


def read_prompted(file: TextFile, prompt_column: str) -> tuple[list[Line], list[Any]]:
    """Reads texts, and the prompt of each from another column.

    Args:
        file: The file and its options.
        prompt_column: The name or number of the column of prompts.

    Returns:
        The texts, and their prompts in the same order.
    """
    if file.format == "text":
        raise InputError("--format text reads whole lines, so it takes no --prompt-column")
    text_column = SENTENCES.chosen(file.column)
    if text_column.matches((prompt_column,)):
        raise InputError(
            f"{file}: {prompt_column!r} holds the prompts, so name the texts' --column"
        )
    columns = text_column, _PROMPTS.chosen(prompt_column)._replace(required=True)
    records = list(checked(file, read_records(file, columns), "skip"))

    prompts = [_line(file, record._replace(cells=record.cells[1:]), "prompt") for record in records]
    empty = [prompt.number for prompt in prompts if not prompt.text]
    if empty:
        subject = counted(len(empty), "prompt is", "prompts are")
        logger.warning(f"{file}: {subject} empty, the first on line {empty[0]:,}")
    texts = [_line(file, record, "text") for record in records]
    return texts, [prompt.text for prompt in prompts]


def _has_unread_prompt(record: Record) -> bool:
    """Tells whether a record holds a prompt that differs from the text which is read."""
    text, prompt = record.cells[0], record.cells[-1]
    return bool(prompt) and prompt != text


def _line(file: TextFile, record: Record, role: str) -> Line:
    """Returns a record's first cell, whose `role` is "text" or "prompt"."""
    cell: Any = record.cells[0]
    if isinstance(cell, list) and {type(item) for item in cell} in ({int}, {dict}):
        return Line(record.line, cell)  # type: ignore[arg-type]
    forms = "a string or a list of token ids (or, as a prompt, of messages)"
    return line_of(file, record, f"the {role} must be {forms}")
