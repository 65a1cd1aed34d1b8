"""Files of prompts, and of texts with their prompts. JSON Lines may hold ids or messages."""

import logging
from collections.abc import Iterator
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record
from sentspace_jax.text.reading.lines import Line, not_empty
from sentspace_jax.text.reading.records import iter_records, read_cells, text_of, without_blanks
from sentspace_jax.text.reading.source import TextFile

logger = logging.getLogger(__name__)

_PROMPTS = "prompt", "prompts"


def read_texts(file: TextFile) -> list[Line]:
    """Texts that have no prompts in the file. A column that seems to hold some gets a notice."""
    return _read_column(file, SENTENCES)


def read_prompts(file: TextFile, *, texts_first: bool = False) -> list[Line]:
    """Prompts alone: by default the column `prompt` or else `text`, or the other way round."""
    names = (*SENTENCES.names, *_PROMPTS) if texts_first else (*_PROMPTS, *SENTENCES.names)
    return _read_column(file, SENTENCES._replace(names=names, ranked=True))


def read_prompted(file: TextFile, prompt_column: str) -> tuple[list[Line], list[Any]]:
    """Texts, and each one's prompt from another column."""
    if file.format == "text":
        raise InputError("--format text reads whole lines, so it takes no --prompt-column")
    columns = (
        Column.of_sentences(file),
        Column((prompt_column,), given=True, flag="--prompt-column"),
    )
    if columns[0].matches([prompt_column]):
        raise InputError(
            f"{file}: {prompt_column!r} holds the prompts, so name the texts' --column"
        )
    records = {record.line: record for record in iter_records(file, columns)}
    texts = (_cell(file, record, 0, "text") for record in records.values())
    lines = list(not_empty(file, without_blanks(file, texts, "table", False)))
    prompts = [_cell(file, records[line.number], 1, "prompt") for line in lines]
    if blank := [one.number for one in prompts if not one.text]:
        logger.warning(f"{file}: {len(blank):,} prompts are empty, the first on line {blank[0]:,}")
    return lines, [one.text for one in prompts]


def _read_column(file: TextFile, default: Column) -> list[Line]:
    column = default if file.column is None else Column.of_sentences(file)
    kind, records = read_cells(file, [column, Column(_PROMPTS, required=False)])
    unread = []

    def texts() -> Iterator[Line]:
        for record in records:
            if record.cells[-1] not in (None, record.cells[0]):
                unread.append(record.line)
            yield _cell(file, record, 0, "text")

    lines = list(not_empty(file, without_blanks(file, texts(), kind, True)))
    if unread:
        logger.warning(f"{file}: its prompts are not read; --prompt-column names their column")
    return lines


def _cell(file: TextFile, record: Record, place: int, name: str) -> Line:
    cell: Any = record.cells[place]
    if isinstance(cell, list) and {*map(type, cell)} in ({int}, {dict}):
        return Line(record.line, cell)  # type: ignore[arg-type]
    forms = "a string or a list of token ids (or, as a prompt, of messages)"
    return text_of(file, record.line, cell, name, forms)
