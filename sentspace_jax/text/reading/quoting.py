"""Deciding whether the quotation marks around cells belong to a table or to its texts.

CSV with several columns is always quoted. But with tabs, or with one column, some programs quote
cells and others write every text as it stands.
"""

import itertools
import re
from collections.abc import Iterable

from sentspace_jax.text.reading.content import BYTE_ORDER_MARK, HEAD_CHARACTERS, Content
from sentspace_jax.text.reading.csv_rows import NO_DELIMITER
from sentspace_jax.text.reading.rows import could_be_name, is_number

# What makes a program quote a cell: a mark, a tab or a line break in it, a space or a byte-order
# mark at its start, or nothing at all in it.
_NEEDS_QUOTES = re.compile(r'["\t\r\n]|\A(\s|\ufeff|\Z)')


def is_quoted(content: Content, delimiter: str, first_line: int) -> bool:
    """Tells whether a table's cells are quoted. Refuses a table that can be read in both ways.

    Args:
        content: The open file, whose option `quoting` overrules the evidence.
        delimiter: The character between its cells.
        first_line: The line where it begins, below any titles.
    """
    if content.file.quoting is not None:
        return content.file.quoting
    if delimiter not in ("\t", NO_DELIMITER):
        return True

    lines = itertools.islice(content.table_lines(), first_line - 1, None)
    top = next(lines, "").removeprefix(BYTE_ORDER_MARK)
    text = _from_first_mark(itertools.chain([top], lines))
    # A cell that is wholly in quotes, with the marks inside it doubled.
    end = rf'"(?={delimiter}|\r*+(?:\n|\Z))'
    if len(text) >= HEAD_CHARACTERS:
        end += r"|\Z"  # the text may end inside a cell
    pattern = re.compile(rf'(?<![^\n{delimiter}])"((?:[^"]|"")*+)(?:{end})')
    quoted_cells = pattern.findall(text)
    rest = pattern.sub("", text)

    if not quoted_cells:
        return False
    if '"' in rest:
        verdict = _judge_with_stray_marks(quoted_cells, rest, top + text, delimiter)
    else:
        verdict = delimiter == NO_DELIMITER or _judge_tabs(quoted_cells, rest, top, text)
    if verdict is None:
        raise content.error(
            "has quotation marks that can be read in two ways: give --quoting if they enclose "
            "cells, or --no-quoting if they belong to the texts"
        )
    return verdict


def _from_first_mark(lines: Iterable[str]) -> str:
    """Returns `HEAD_CHARACTERS` or so, from the first line that holds a quotation mark."""
    taken = []
    size = 0
    for line in itertools.dropwhile(lambda line: '"' not in line, lines):
        taken.append(line)
        size += len(line)
        if size >= HEAD_CHARACTERS:
            break
    return "".join(taken)


def _judge_with_stray_marks(
    quoted_cells: list[str], rest: str, text: str, delimiter: str
) -> bool | None:
    """Judges a table with marks that no program which quotes would have left. None is doubt.

    It is not quoted, unless some cells were surely quoted, as in a file that was edited by hand.
    """
    if any('""' in cell for cell in quoted_cells):
        return None
    spans_lines = any("\n" in cell for cell in quoted_cells)
    if delimiter == NO_DELIMITER:
        quotes_commas = "," not in rest and any("," in cell for cell in quoted_cells)
        return None if spans_lines or quotes_commas else False
    return None if spans_lines and not _holds_without_quoting(text) else False


def _judge_tabs(quoted_cells: list[str], rest: str, top: str, text: str) -> bool | None:
    """Judges a table with tabs in which every mark could belong to a quoted cell. None is doubt."""
    names = top.rstrip("\r\n").split("\t")
    if all(name.startswith('"') and could_be_name(name) for name in names):
        return True
    if any('""' in cell for cell in quoted_cells):
        return True
    if any("\n" in cell for cell in quoted_cells):
        # One text may open a quotation, and the text of a later row may close it.
        return None if _holds_without_quoting(top + text) else True
    if any(_NEEDS_QUOTES.search(cell) for cell in quoted_cells):
        return True
    if '"' in top and all(map(is_number, rest.split())):
        return True  # every text is quoted
    # Excel ends its lines with CRLF, and quotes just the cells that hold a comma.
    if top.endswith("\r\n") and "," not in rest and all("," in cell for cell in quoted_cells):
        return True
    return None


def _holds_without_quoting(text: str) -> bool:
    """Tells whether no line has fewer cells than the first, if quotation marks mean nothing."""
    tab_counts = [line.count("\t") for line in text.split("\n") if line.rstrip("\r")]
    return 0 < tab_counts[0] <= min(tab_counts)
