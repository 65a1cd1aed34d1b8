"""The layout of `--help`: the usage line, the examples, and how text is wrapped."""

import argparse
import shutil
import textwrap
from collections.abc import Iterable, Sequence

from sentspace_jax.cli.flags import Flag

_WIDEST_PAGE = 100
# A flag's help starts in this column at the latest. A longer flag gets a line of its own.
_HELP_COLUMN = 26


class Formatter(argparse.HelpFormatter):
    """Wraps each paragraph by itself, and leaves paragraphs with indented lines as they are.

    Unlike argparse's own formatter, it never breaks a flag or a model's name at a hyphen.
    """

    def __init__(self, prog: str) -> None:
        width = min(shutil.get_terminal_size().columns - 2, _WIDEST_PAGE)
        super().__init__(prog, max_help_position=_HELP_COLUMN, width=width)

    def _split_lines(self, text: str, width: int) -> list[str]:
        words = " ".join(text.split())
        return textwrap.wrap(words, width, break_on_hyphens=False, break_long_words=False)

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        paragraphs = []
        for paragraph in text.split("\n\n"):
            if "\n  " not in paragraph:
                paragraph = "\n".join(self._split_lines(paragraph, width))
            paragraphs.append(textwrap.indent(paragraph, indent))
        return "\n\n".join(paragraphs)


def section(title: str, lines: Iterable[str]) -> str:
    """Returns a heading over indented lines, which `Formatter` does not wrap."""
    return "\n  ".join([f"{title}:", *lines])


def examples_section(examples: Sequence[str]) -> str:
    """Returns the section that shows these command lines."""
    if any(" examples/" in line for line in examples):
        return section("examples (the folder examples/ comes with the source code)", examples)
    return section("examples", examples)


def usage_line(flags: Sequence[Flag]) -> str:
    """Returns a usage line that names only the arguments and the required flags.

    argparse would name every flag there, which fills half a screen before the help begins.
    """
    arguments = [_placeholder(flag) for flag in flags if flag.is_positional]
    required = [
        f"{flag.name} {_placeholder(flag)}" for flag in flags if flag.options.get("required")
    ]
    return " ".join(["%(prog)s", *arguments, *required, "[flags]"])


def _placeholder(flag: Flag) -> str:
    name = flag.options.get("metavar", flag.dest.upper())
    forms = {None: name, "?": f"[{name}]", "+": f"{name}..."}
    return forms[flag.options.get("nargs")]
