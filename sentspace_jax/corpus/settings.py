"""The settings of `prepare`. The defaults are the paper's pipeline."""

import dataclasses
import datetime
import re

from sentspace_jax.errors import InputError, check_choice, check_integer, check_seed

SPLITTERS = ("auto", "punkt", "trained", "none")
PARTS = ("train", "dev", "test")

_DATE = re.compile(r"(\d{4})(?:-?(\d\d)(?:-?(\d\d))?)?(?:[T ].*)?", re.ASCII)


def parse_date(text: str) -> datetime.date | None:
    """Parses a date such as 2010, 2010-11, 2010-11-05 or 20101105, or returns None.

    A missing month or day counts as 1, and a time after the date is ignored.
    """
    found = _DATE.fullmatch(text.strip())
    try:
        return datetime.date(*(int(part or 1) for part in found.groups())) if found else None
    except ValueError:
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class PreparationSettings:
    """The settings that decide a prepared corpus.

    A hash of each document's text assigns it to the training, dev or test part. If `dev_from` and
    `test_from` are given, its date does so instead.

    Attributes:
        date_column: The column of a table that holds each document's date.
        splitter: How paragraphs are split into sentences. "punkt" is NLTK's English model, which
            must be installed. "trained" is Punkt trained on the start of the corpus. "none" takes
            each paragraph as one sentence. "auto" is "punkt" if installed, or else "trained".
        moses: Whether punctuation is split from words, as the Moses tokenizer does.
        lowercase: Whether the text is lowercased.
        merges: The most BPE merges to learn. The vocabulary also holds the characters, 256 bytes
            and 3 special tokens.
        max_tokens: Sentences with more tokens than this are left out.
        dev_share: The expected share of documents in the dev part.
        test_share: The expected share of documents in the test part.
        dev_from: The first day of the dev part, such as "2010-11" or "2010-11-01".
        test_from: The first day of the test part, which must be later than `dev_from`.
        seed: The seed of the hash that assigns documents to parts.
        skip_malformed: Whether a malformed document is counted and skipped, instead of refused.
    """

    date_column: str = "date"
    splitter: str = "auto"
    moses: bool = True
    lowercase: bool = True
    merges: int = 20_000
    max_tokens: int = 100
    dev_share: float = 0.01
    test_share: float = 0.01
    dev_from: str | None = None
    test_from: str | None = None
    seed: int = 0
    skip_malformed: bool = False

    def __post_init__(self) -> None:
        check_choice("splitter", self.splitter, SPLITTERS)
        check_integer("merges", self.merges, 1, 900_000)
        check_integer("max_tokens", self.max_tokens, 1, 65_535)
        check_seed("seed", self.seed)
        if not (self.dev_share > 0 and self.test_share >= 0):
            raise InputError("dev_share must be above 0, and test_share at least 0")
        if not self.dev_share + self.test_share < 1:
            raise InputError("dev_share and test_share must add up to less than 1")
        self.first_days()

    def first_days(self) -> tuple[datetime.date, datetime.date] | None:
        """Returns the first days of the dev and test parts, or None if dates are not used."""
        if self.dev_from is None and self.test_from is None:
            return None
        dev, test = (parse_date(text or "") for text in (self.dev_from, self.test_from))
        if not dev or not test:
            raise InputError(
                "a split by date needs dev_from and test_from, each like 2010-11 or 2010-11-01, "
                f"not {self.dev_from!r} and {self.test_from!r}"
            )
        if dev >= test:
            raise InputError(f"dev_from ({dev}) must come before test_from ({test})")
        return dev, test
