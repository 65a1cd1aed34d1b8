"""Choosing a file's format, and reading its records in that format."""

import re
from collections.abc import Iterator
from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.storage.lfs import check_not_pointer
from sentspace_jax.text.reading import corpora, delimited, limits, markup, signatures
from sentspace_jax.text.reading.arrow import arrow_records
from sentspace_jax.text.reading.columns import Columns, Record, required
from sentspace_jax.text.reading.content import ARROW_STARTS, Content, open_content
from sentspace_jax.text.reading.json_records import json_records
from sentspace_jax.text.reading.parquet import parquet_records
from sentspace_jax.text.reading.saved_datasets import files_of
from sentspace_jax.text.reading.source import TABLES, TextFile
from sentspace_jax.text.reading.workbooks import workbook_records

# ".txt" is not here, because corpora of every format are saved under it.
_FORMAT_OF_SUFFIX = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".conllu": "conllu",
}
_MARKUP_SUFFIXES = (".sgm", ".sgml", ".xml")
_TABLE_OPTIONS = {"column", "delimiter", "quoting", "header"}
_LINE_READERS = {
    "text": corpora.text_records,
    "blocks": corpora.block_records,
    "conllu": corpora.conllu_records,
    "talks": corpora.talk_records,
    "wikiextractor": corpora.wikiextractor_records,
    "wikitext": corpora.wikitext_records,
}
_BLANK_LINE = re.compile(r"\n[^\S\n]*\n")
_RECORDS_BETWEEN_NOTICES = 10_000


def read_records(
    file: TextFile, columns: Columns, *, held: bool = True, side: str = "", blocks: bool = False
) -> Iterator[Record]:
    """Yields all records of a file in any format, with the blank and the malformed ones.

    Args:
        file: The file and its options. The rows of a saved dataset are numbered across its shards.
        columns: The columns to read. A format without columns gives only the first, and is
            refused if others are required.
        held: Whether the caller holds all records in memory, which has tighter limits.
        side: The side of a WMT file to read if it has one, unless the user chose another.
        blocks: Whether a plain text that has blank lines is read in blocks and not in lines.
    """
    parts = files_of(file)
    if held and len(parts) > 1:
        size = sum(Path(part).stat().st_size for part in parts)
        if size > limits.MAX_HELD_GIB << 30:
            raise InputError(
                f"{file} has over {limits.MAX_HELD_GIB} GiB, too much to hold in memory: "
                "give one of its .arrow files"
            )
    lines_before = 0
    for part in parts:
        line = 0
        for record in _file_records(part, columns, held, side, blocks):
            line = record.line
            yield record._replace(line=lines_before + line) if lines_before else record
        lines_before += line


def _file_records(
    file: TextFile, columns: Columns, held: bool, side: str, blocks: bool
) -> Iterator[Record]:
    with open_content(file, held) as content:
        records = _records(content, columns, side, blocks)
        if len(required(columns)) == 1:
            records = corpora.unwrap_wikitext(records)
        for count, record in enumerate(records, 1):
            yield record
            if count % _RECORDS_BETWEEN_NOTICES == 0:
                content.log_notices()  # a long file should not keep them until its end
        content.log_notices()


def _records(content: Content, columns: Columns, side: str, blocks: bool) -> Iterator[Record]:
    check_not_pointer(content.start, content.file)
    if content.start.startswith(b"PK\x03\x04"):
        return workbook_records(content, columns)
    if content.start.startswith(b"PAR1") and content.binary_type:
        return parquet_records(content, columns)
    if content.start.startswith(ARROW_STARTS):
        return arrow_records(content, columns)
    _check_is_text(content)

    name = _choose_format(content, columns, blocks)
    if name in ("csv", "tsv"):
        return delimited.delimited_records(content, columns, name)
    if name in ("json", "jsonl"):
        return json_records(content, columns, name)
    if len(required(columns)) > 1:
        raise content.error(f"is read as {name}, which has no columns: give a table")
    if name in ("wmt", "iwslt"):
        return markup.segment_records(content, side)
    if name == "gigaword":
        return markup.gigaword_records(content)
    return _LINE_READERS[name](content.lines())


def _check_is_text(content: Content) -> None:
    """Refuses a binary file, and names an encoding that was detected and is not UTF-8."""
    if content.file.encoding:
        return
    # chardet also gives the generic type to text with a terminal's colour codes.
    is_known_binary = content.binary_type not in (None, "application/octet-stream")
    if is_known_binary or (content.binary_type and "\0" in content.head):
        raise content.error(
            f"is a binary file ({content.binary_type}) or holds a NUL: "
            "save it as text, or if it is text, give its --encoding"
        )
    if not content.encoding.lower().startswith("utf-8"):
        content.notice(f"read as {content.encoding}, not UTF-8; if it is garbled, give --encoding")


def _choose_format(content: Content, columns: Columns, blocks: bool) -> str:
    """Goes by --format, or else the suffix, or else a signature. Anything else is plain text."""
    file = content.file
    table_options = sorted(file.options.keys() & _TABLE_OPTIONS)
    if file.format == "text" and table_options:
        raise content.error(
            f"is read as whole lines by --format text, so takes no --{table_options[0]}"
        )
    if file.format != "auto":
        return file.format

    wants_table = bool(table_options) or len(required(columns)) > 1
    signed = _format_by_signature(content, wants_table)
    if file.suffix in _FORMAT_OF_SUFFIX:
        return _format_by_suffix(content, signed)
    if signed is None and not wants_table and delimited.has_table_signature(content, columns):
        signed = "csv"
    if signed is not None:
        if signed == "wikitext" or (signed in TABLES and not wants_table):
            content.notice(f"read as {signed}; --format text reads whole lines")
        return signed
    if wants_table:
        return "csv"
    _give_hints(content)
    return "blocks" if blocks and _BLANK_LINE.search(content.head.strip()) else "text"


def _format_by_signature(content: Content, wants_table: bool) -> str | None:
    """Returns the format that the content shows, and refuses one that cannot be read."""
    signed = signatures.find_format(content)
    if wants_table and signed in ("conllu", "wikitext"):
        return None  # their lines can be split into cells, if that is what the user asks for
    if signed is not None:
        return signed

    unread = signatures.find_unread_format(content)
    is_markup = content.file.suffix in _MARKUP_SUFFIXES and content.head.lstrip().startswith("<")
    if is_markup and unread in (None, "XML"):
        if signatures.has_segment(content):
            return "wmt"
        unread = "XML"
    if unread is not None:
        raise content.error(
            f"is {unread}, which is not read: fetch the right file, save it as text or CSV, "
            "or give a --format, such as text"
        )
    return None


def _format_by_suffix(content: Content, signed: str | None) -> str:
    """Returns the format that the suffix names, unless the content surely has another."""
    named = _FORMAT_OF_SUFFIX[content.file.suffix]
    if signed in (None, named) or (signed, named) == ("json", "jsonl"):
        return named
    raise content.error(
        f"is named {content.file.suffix} but laid out as {signed}: "
        f"give --format {signed} or --format {named}"
    )


def _give_hints(content: Content) -> None:
    """Says when a plain text, whose lines are read as they stand, may have been meant otherwise."""
    lines = signatures.first_lines(content)
    if len(lines) > 1 and all("\t" in line.strip() for line in lines):
        content.notice("read as whole lines, with their tabs; --column chooses a column")
    if lines and all("\\n" in line for line in lines):
        content.notice(r"each \n is read as two characters; JSON Lines can hold line breaks")
