"""The flags that name text files and say how to read them."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading import Line, TextFile, iter_sentences
from sentspace_jax.text.reading.source import FORMATS

_OPTIONS = [field.name for field in dataclasses.fields(TextFile)[1:]]


def add_reading_flags(
    parser: argparse.ArgumentParser,
    *files: str,
    formats: Sequence[str] = FORMATS,
    column: bool = True,
) -> None:
    """How to read the arguments named `files`, which `describe_files` then makes `TextFile`s."""
    add = parser.add_argument_group("reading", "By default all this is detected.").add_argument
    if column:
        add("--column", metavar="NAME", help="of a table or JSON Lines; or a number from 1")
    add("--format", choices=formats, default="auto", help="text is one sentence a line")
    add("--encoding", metavar="NAME", help="as in windows-1251 or shift-jis")
    add("--delimiter", metavar="C", help="between a table's cells: a character, or tab")
    add(
        "--quoting",
        action=argparse.BooleanOptionalAction,
        help="whether quotation marks around a cell belong to the table",
    )
    parser.set_defaults(text_files=files)


def describe_files(arguments: argparse.Namespace) -> None:
    """Gives each text file among the arguments what the reading flags say."""
    for name in getattr(arguments, "text_files", ()):
        given = getattr(arguments, name)
        if isinstance(given, list):
            setattr(arguments, name, [text_file(path, arguments) for path in given])
        elif given is not None:
            setattr(arguments, name, text_file(given, arguments))


def text_file(path: str, flags: object) -> TextFile:
    """With those of the reading flags that `flags` has."""
    options: dict[str, Any] = {
        name: getattr(flags, name) for name in _OPTIONS if hasattr(flags, name)
    }
    if options.get("delimiter") in ("tab", "\\t"):
        options["delimiter"] = "\t"
    return TextFile(path, **options)


def add_text_flags(parser: argparse.ArgumentParser, *other_files: str) -> None:
    """INPUT, --text and the reading flags."""
    add = parser.add_argument
    add("input", nargs="?", metavar="INPUT", help="text, CSV, TSV or JSON Lines; - for stdin")
    add("--text", action="append", default=[], metavar="S", help="a sentence; may be repeated")
    add_reading_flags(parser, "input", *other_files)


def read_input(arguments: argparse.Namespace, more: Sequence[str]) -> list[Line]:
    """INPUT's sentences and then `more`, which have line number 0."""
    lines = [] if arguments.input is None else iter_sentences(arguments.input, count_blanks=True)
    return [*lines, *(Line(0, text) for text in more)]


def read_texts(arguments: argparse.Namespace, default: Sequence[str] = ()) -> list[Line]:
    """INPUT's sentences and then each --text; without either, the default."""
    lines = read_input(arguments, arguments.text) or [Line(0, text) for text in default]
    if not lines:
        raise InputError("no sentences: give a file, - for standard input, or --text")
    return lines
