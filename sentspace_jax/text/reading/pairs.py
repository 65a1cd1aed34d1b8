"""Reading minimal pairs: BLiMP's JSON Lines, or two columns."""

from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading.columns import Column
from sentspace_jax.text.reading.records import iter_records
from sentspace_jax.text.reading.source import TextFile

_COLUMNS = (
    Column(("sentence_good", "good_sentence", "good", "acceptable", "grammatical", "correct")),
    Column(
        (
            "sentence_bad",
            "bad_sentence",
            "bad",
            "unacceptable",
            "ungrammatical",
            "incorrect",
            "wrong",
        )
    ),
    Column(("uid", "set"), required=False),
)


class MinimalPair(NamedTuple):
    """Two sentences, of which a model should prefer the first."""

    good: str
    bad: str
    group: str = ""  # the set that it belongs to
    line: int | None = None


def read_pairs(source: PathLike) -> list[MinimalPair]:
    """The pairs of one file. Those that name no set take the file's name."""
    file, pairs = TextFile.of(source), []
    for number, (good, bad, group), _ in iter_records(file, _COLUMNS):
        if not (isinstance(good, str) and isinstance(bad, str) and good.strip() and bad.strip()):
            raise InputError(
                f"{file}, line {number}: a pair needs a good sentence and a bad one, "
                "with a tab between them or as sentence_good and sentence_bad"
            )
        pairs.append(
            MinimalPair(good, bad, file.stem if group in (None, "") else str(group), number)
        )
    if not pairs:
        raise InputError(f"{file} is empty: it holds no pair")
    return pairs
