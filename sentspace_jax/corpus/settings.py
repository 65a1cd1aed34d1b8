"""The settings of a preparation. The defaults are the paper's pipeline."""

import dataclasses
import datetime
import re

from sentspace_jax.errors import InputError, check_choice, check_integer, check_seed

SPLITTERS = ("auto", "punkt", "trained", "none")
PARTS = ("train", "dev", "test")

_DATE = re.compile(r"(\d{4})(?:-?(\d\d)(?:-?(\d\d))?)?(?:[T ].*)?", re.ASCII)


def parse_date(text: str) -> datetime.date | None:
    """Reads 2010, 2010-11, 2010-11-05 or 20101105, before any time. Missing parts count as 1."""
    found = _DATE.fullmatch(text.strip())
    try:
        return datetime.date(*(int(part or 1) for part in found.groups())) if found else None
    except ValueError:
        return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class PreparationSettings:
    """Everything that decides a prepared corpus. `docs/reference/commands.md` has each field."""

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
        """Where dev and test begin, or None for a split by document."""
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
