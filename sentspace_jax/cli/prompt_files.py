"""Files of prompts, and of texts with their prompts. JSON may hold token ids or messages."""

import logging
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading import Line, TextFile
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.texts import checked, line_of

logger = logging.getLogger(__name__)

_PROMPTS = Column(("prompt", "prompts"), "--prompt-column", required=False)


def read_texts(file: TextFile, default: Column = SENTENCES) -> list[Line]:
    """Texts that have no prompts in the file. A column that seems to hold some gets a notice."""
    records = [*checked(file, read_records(file, [default.chosen(file.column), _PROMPTS]), "count")]
    if any(record.cells[-1] not in (None, record.cells[0]) for record in records):
        logger.warning(f"{file}: its prompts are not read; --prompt-column names their column")
    return [_line(file, record) for record in records]


def read_prompts(file: TextFile, *, texts_first: bool = False) -> list[Line]:
    """Prompts alone: by default the column `prompt` or else `text`, or the other way round."""
    first, second = (SENTENCES, _PROMPTS) if texts_first else (_PROMPTS, SENTENCES)
    return read_texts(file, SENTENCES._replace(names=first.names + second.names, ranked=True))


def read_prompted(file: TextFile, prompt_column: str) -> tuple[list[Line], list[Any]]:
    """Texts, and each one's prompt from another column."""
    if file.format == "text":
        raise InputError("--format text reads whole lines, so it takes no --prompt-column")
    columns = SENTENCES.chosen(file.column), _PROMPTS.chosen(prompt_column)._replace(required=True)
    if columns[0].matches((prompt_column,)):
        raise InputError(
            f"{file}: {prompt_column!r} holds the prompts, so name the texts' --column"
        )
    records = list(checked(file, read_records(file, columns), "skip"))
    prompts = [_line(file, one._replace(cells=one.cells[1:]), "prompt") for one in records]
    if blank := [one.number for one in prompts if not one.text]:
        logger.warning(f"{file}: {len(blank):,} prompts are empty, the first on line {blank[0]:,}")
    return [_line(file, record) for record in records], [one.text for one in prompts]


def _line(file: TextFile, record: Record, name: str = "text") -> Line:
    cell: Any = record.cells[0]
    if isinstance(cell, list) and {*map(type, cell)} in ({int}, {dict}):
        return Line(record.line, cell)  # type: ignore[arg-type]
    forms = "a string or a list of token ids (or, as a prompt, of messages)"
    return line_of(file, record, f"the {name} must be {forms}")
