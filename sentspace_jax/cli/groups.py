"""Arguments that name either a text file, which is then fitted, or a vector file."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sentspace_jax.cli import inputs, options, reports
from sentspace_jax.errors import InputError
from sentspace_jax.status import Status
from sentspace_jax.text.reading import Line, TextFile, iter_sentences

if TYPE_CHECKING:
    from sentspace_jax.space import SentenceSpace
    from sentspace_jax.storage.vectors import Vectors


class Group(NamedTuple):
    """Vectors, and the lines that they were just fitted to, if any."""

    vectors: "Vectors"
    lines: list[Line] | None
    recovered: list[bool]  # by decoding: a file's own flags may be out of date

    def texts(self, space: "SentenceSpace", rows: Sequence[int]) -> list[str]:
        """As they were given or, for a vector file, as they decode."""
        if self.lines is None:
            return space.decode(self.vectors[list(rows)])
        return [self.lines[row].text for row in rows]

    def line(self, row: int) -> int | None:
        """Where its text stood in its file."""
        return int(self.vectors.line[row]) or None


def read_group(file: TextFile) -> "list[Line] | Vectors":
    """A vector file is known by its content."""
    from sentspace_jax.storage.arrays import is_archive
    from sentspace_jax.storage.vectors import Vectors

    if not is_archive(Path(file)):
        return list(iter_sentences(file))
    vectors = Vectors.load(file.path)
    vectors.check_unsplit(file)
    return vectors


def read_input(arguments: argparse.Namespace) -> "list[Line] | Vectors":
    """INPUT and --text, where INPUT may be a vector file."""
    from sentspace_jax.storage.arrays import is_archive

    if arguments.input is None or not is_archive(Path(arguments.input)):
        return inputs.read_texts(arguments)
    if arguments.text:
        raise InputError(f"{arguments.input} holds vectors, so --text cannot be added to it")
    return read_group(arguments.input)


def fit_groups(
    arguments: argparse.Namespace, given: "Sequence[list[Line] | Vectors]"
) -> "tuple[SentenceSpace, list[Group]]":
    """Fits all texts in one job: in the space of any vector file, unless flags name another."""
    saved = [one for one in given if not isinstance(one, list)]
    follows_a_file = saved and not options.shapes_the_space(arguments)
    space = options.load_space(arguments, saved[0] if follows_a_file else None)
    for vectors in saved:
        space.as_array("vectors", vectors)
    lines = [line for one in given if isinstance(one, list) for line in one]
    chosen = options.encode_options(arguments, space)
    # Vectors compare only if they were fitted alike.
    for name in ("beam", "norm_penalty", "noise") if saved else ():
        chosen[name] = saved[0].fitting.get(name) if chosen[name] is None else chosen[name]
    fitted = space.encode(
        [line.text for line in lines], lines=[line.number for line in lines], **chosen
    )
    groups, first = [], 0
    for one in given:
        if isinstance(one, list):
            own = fitted[first : first + len(one)]
            groups.append(Group(own, one, own.recovered.tolist()))
            first += len(one)
        else:
            statuses = space.verify(one, progress=not arguments.quiet)
            groups.append(Group(one, None, [status == Status.RECOVERED for status in statuses]))
    return space, groups


def report_groups(groups: Sequence[Group], strict: bool) -> int:
    """Says how many of all their vectors were recovered. Returns the exit status."""
    recovered = sum(sum(group.recovered) for group in groups)
    total = sum(len(group.vectors) for group in groups)
    reports.print_count(recovered, total)
    return int(strict and recovered < total)
