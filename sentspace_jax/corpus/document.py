"""A document, as every format yields it."""

import datetime
from typing import NamedTuple

MAX_DOCUMENT_CHARACTERS = 10_000_000
TOO_LARGE = f"a document has over {MAX_DOCUMENT_CHARACTERS:,} characters"


class Document(NamedTuple):
    """Paragraphs that stay together in one part of the corpus. No sentence spans two."""

    line: int
    paragraphs: list[str]
    date: datetime.date | None = None
    fault: str | None = None  # why it cannot be used; `line` is then where the fault is


def tidy(paragraph: str) -> str:
    """With one space between words."""
    return " ".join(paragraph.split())
