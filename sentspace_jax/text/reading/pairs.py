"""Reading the sources and targets of parallel files, in pairs."""

import collections
import logging
from collections.abc import Sequence
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.display import counted
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.texts import Line, checked, line_of

logger = logging.getLogger(__name__)

_ID = Column(("id",), required=False)


class _Entry(NamedTuple):
    """A text of a parallel file, and the id by which it may be paired.

    A segment's id is that of its document and its own. Any other id is a string.
    """

    line: Line
    id: tuple[str, str] | str | None

    @property
    def is_blank(self) -> bool:
        return not self.line.text.strip()


def read_parallel(source: PathLike, target: PathLike) -> list[tuple[Line, Line]]:
    """Reads two files whose texts correspond, and returns the pairs in the source's order.

    Segments are paired by their own ids and those of their documents. Rows with a column `id`,
    sentences of CoNLL-U and talks are paired by their ids, if the files have any id in common. All
    else is paired in order. A pair with a blank side is left out, with a notice.

    Args:
        source: The file of sources.
        target: The file of targets. Of a WMT file, the first reference is read by default.
    """
    files = TextFile.of(source), TextFile.of(target)
    if all(file.is_standard_input for file in files):
        raise InputError("only one of two parallel files can be standard input")
    sources = _read_entries(files[0], side="src")
    targets = _read_entries(files[1], side="ref")

    are_segments = isinstance(sources[0].id, tuple) and isinstance(targets[0].id, tuple)
    common_ids = {entry.id for entry in sources} & {entry.id for entry in targets}
    if are_segments or common_ids - {None}:
        pairs = _pair_by_ids(files, sources, targets)
    else:
        pairs = _pair_in_order(files, sources, targets)

    halves = [left for left, right in pairs if left.is_blank != right.is_blank]
    if halves:
        logger.warning(
            f"left out {counted(len(halves), 'pair')} of {files[0]} and {files[1]} with a blank "
            f"side, the first on line {halves[0].line.number:,}"
        )
    return [
        (left.line, right.line) for left, right in pairs if not (left.is_blank or right.is_blank)
    ]


def _read_entries(file: TextFile, side: str) -> list[_Entry]:
    found = read_records(file, [SENTENCES.chosen(file.column), _ID], side=side)
    records = list(checked(file, found, "keep"))
    while records[-1].cells[0] is None:  # a last blank line must not stand in for a lost one
        records.pop()
    return [_Entry(line_of(file, record), _id_of(record)) for record in records]


def _id_of(record: Record) -> tuple[str, str] | str | None:
    cell = record.cells[1] if len(record.cells) > 1 else None
    row_id = "" if cell is None else str(cell).strip()
    return record.segment or record.key or row_id or None


def _pair_in_order(
    files: Sequence[TextFile], sources: Sequence[_Entry], targets: Sequence[_Entry]
) -> list[tuple[_Entry, _Entry]]:
    # A spreadsheet may save blank rows below its last, so only a text can be left over.
    shorter = min(len(sources), len(targets))
    if not all(entry.is_blank for entry in [*sources[shorter:], *targets[shorter:]]):
        raise InputError(
            "parallel files must have equal lengths: "
            f"{files[0]} has {len(sources):,} lines, and {files[1]} has {len(targets):,}"
        )
    return list(zip(sources, targets, strict=False))


def _pair_by_ids(
    files: Sequence[TextFile], sources: Sequence[_Entry], targets: Sequence[_Entry]
) -> list[tuple[_Entry, _Entry]]:
    """Pairs texts by their ids. Those that have the same id, or none, go in order."""
    waiting: dict[object, collections.deque[_Entry]] = collections.defaultdict(collections.deque)
    for entry in targets:
        waiting[entry.id].append(entry)

    pairs = []
    for entry in sources:
        if waiting[entry.id]:
            pairs.append((entry, waiting[entry.id].popleft()))
        elif not entry.is_blank:
            raise _no_counterpart(entry, files[0], files[1])
    for left_over in waiting.values():
        for entry in left_over:
            if not entry.is_blank:
                raise _no_counterpart(entry, files[1], files[0])
    return pairs


def _no_counterpart(entry: _Entry, file: TextFile, other: TextFile) -> InputError:
    where = f"{file}, line {entry.line.number}"
    if isinstance(entry.id, tuple):
        document, segment = entry.id
        return InputError(
            f"{where}: segment {segment!r} of document {document!r} is not in {other}; "
            "parallel files must have the same ids on the sides that are read"
        )
    which = "without an id" if entry.id is None else f"with the id {entry.id!r:.40}"
    return InputError(
        f"{where}: this text {which} has no counterpart in {other}; "
        "give both files the same ids, or remove the ids of one to pair them in order"
    )
