"""The output folder of a capacity run, and how a later run resumes from it.

A capacity run searches, for each model, method and text, for the longest beginning of the text that
one vector holds. Each finished search is saved in a JSON file of its own, which is named by a
digest of the search's settings. `rows.jsonl` lists the measures of all the searches.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.job_folder import LOCK, JobFolder
from sentspace_jax.storage.recipe_record import RecipeRecord, read_recipe
from sentspace_jax.storage.records import digest, read_record, write_record
from sentspace_jax.storage.version import VERSION
from sentspace_jax.text.sentences import Text

ROWS = "rows.jsonl"
_FORMAT_VERSION = 2
_SEARCH_FILE = re.compile(r"[0-9a-f]{24}\.json")


class Search(NamedTuple):
    """The settings that decide the search for the longest beginning of a text that a vector holds.

    Attributes:
        model_id: The model's fingerprint and site.
        injection: The description of how z becomes an offset.
        recipe: The recipe of the fits.
        is_tuned: Whether the recipe is `fast`, whose settings a later release may tune differently.
        stride: The most tokens that the method adds to a vector at a time, or 0 if it starts anew
            at each length.
        text: The text, as a string or as token ids.
        options: The budget, the length cap and the seed.
    """

    model_id: str
    injection: dict[str, Any]
    recipe: RecipeRecord
    is_tuned: bool
    stride: int
    text: Text
    options: dict[str, Any]

    def file_name(self) -> str:
        """Returns the name of the search's file, which stays the same when `fast` is retuned."""
        return self._name_under("fast" if self.is_tuned else self.recipe.id)

    def file_names(self) -> Iterator[str]:
        """Yields every name that a release has given to the search's file, the newest first."""
        yield self.file_name()
        old_recipes = _fast_of_0_1_0() if self.is_tuned else [_flat_as_in_0_1_0(self.recipe)]
        yield from map(self._name_under, old_recipes)

    def _name_under(self, recipe: object) -> str:
        key = [self.model_id, self.injection, (recipe, self.stride), self.text, self.options]
        return f"{digest(key)}.json"

    def saved(self, folder: JobFolder) -> dict[str, Any] | None:
        """Returns the content of the search's file, or None if that file is missing or damaged."""
        for name in self.file_names():
            content = folder.saved(name, lambda path: read_record(path, _FORMAT_VERSION))
            if content and isinstance(content.get("measures"), dict):
                return content
        return None

    def save(self, folder: JobFolder, result: dict[str, Any]) -> dict[str, Any]:
        """Writes the search's `measures` and `z` with its recipe, and returns that content."""
        recipe = {"release": VERSION, "recipe_id": self.recipe.id, "recipe": self.recipe.to_json()}
        write_record(folder.path / self.file_name(), recipe | result, _FORMAT_VERSION)
        return recipe | result

    def retuning(self, saved: dict[str, Any]) -> str:
        """Describes how the recipe differs from that of a file which this same release saved.

        Args:
            saved: The content of the search's file.

        Returns:
            The differences in words. The string is empty if there are none, or if another release
            saved the file.
        """
        if saved.get("release") != VERSION:
            return ""  # an earlier release's result is kept, and its row says which recipe it had
        return read_recipe(saved["recipe"], self.file_name()).changes(self.recipe)


def compare_with_folder(
    folder: Path, searches: Sequence[Search], saved: Sequence[dict[str, Any] | None]
) -> tuple[bool, str]:
    """Compares a run with the work that its output folder already holds.

    Args:
        folder: The output folder, which need not exist.
        searches: The searches of this run.
        saved: What `Search.saved` returned for each search.

    Returns:
        Whether the folder holds this run or a part of it, and, if it holds another run, how that
        run differs.
    """
    for search, content in zip(searches, saved, strict=True):
        if content and search.retuning(content):
            return False, search.retuning(content)
    own = {name for search in searches for name in search.file_names()}
    names = {entry.name for entry in folder.glob("*")} - {LOCK}
    files = set(filter(_SEARCH_FILE.fullmatch, names))
    if not files:
        return False, ""
    if not files & own:
        return False, "it has other models, methods, texts or settings"
    # Every row that is there must be written again. A damaged file's row is measured again.
    kept = [content["measures"] for content in saved if content]
    damaged = len(files & own) - len(kept)
    lost = [
        row
        for row in _rows(folder)
        if not any(measures.items() <= row.items() for measures in kept)
    ]
    if len(lost) > max(0, damaged):
        return False, f"{len(lost)} of its rows are not among this run's"
    return True, ""


def _rows(folder: Path) -> list[dict[str, Any]]:
    if not (folder / ROWS).is_file():
        return []
    try:
        return [dict(json.loads(line)) for line in (folder / ROWS).read_bytes().splitlines()]
    except (TypeError, ValueError) as error:
        raise InputError(f"{folder / ROWS} is damaged: delete it, and run again") from error


def _flat_as_in_0_1_0(recipe: RecipeRecord) -> dict[str, Any]:
    """Flattens a published recipe into the keys, in order, by which release 0.1.0 named a file."""
    flat: dict[str, Any] = {}
    for role in ("objective", "solver"):
        flat[role] = getattr(recipe, role)
        settings = getattr(recipe, f"{role}_settings")
        flat |= {f"{role}.{name}": value for name, value in settings.items()}
    for name in ("beam", "steps", "early_stop", "evaluations", "safe_margin", "precondition"):
        if getattr(recipe, name) is not None:
            flat[name] = getattr(recipe, name)
    rest = {"shortlist": recipe.shortlist, "handicap": recipe.logit_bias}
    return flat | rest | {"round_length": recipe.round_length}


def _fast_of_0_1_0() -> Iterator[dict[str, Any]]:
    """Yields the descriptions of `fast` by which release 0.1.0 named its files.

    They are listed here because that release's files do not record their recipe. Two builds had the
    number 0.1.0, and each tuned `fast` for an LSTM, for a block and for a prefix.
    """
    solver_keys = "share", "longest_step", "momentum", "forgetting", "boldness", "annealing"
    surrogate = {"logit_scale": 3.5, "softening": 4.0, "normalization": 1.5}
    at_a_block = {"softening": 1.0, "normalization": 1.5}
    tunings: list[tuple[str, tuple[float, ...], int, int, dict[str, float]]] = [
        ("Polyak", (2.1, 11.0, 0.42, 0.08, 0.0, 0.28), 384, 6, surrogate),
        ("Polyak", (2.1, 20.0, 0.35, 0.02, 0.0, 0.17), 1024, 12, at_a_block),
        ("SpaceDilation", (2.1, 10.0, 0.42, 0.1, 0.0, 0.1, 0.5), 1024, 12, surrogate),
        ("Polyak", (0.5, 3.0, 0.8, 0.1, 0.0), 256, 4, {}),
        ("Polyak", (0.45, 3.0, 0.8, 0.1, 1.0), 1024, 12, {}),
        ("Polyak", (0.5, 1.5, 0.8, 0.1, 0.0), 1024, 12, {}),
    ]
    for solver, values, shortlist, round_length, rest in tunings:
        settings = zip((*solver_keys, "contraction"), values, strict=False)
        yield {
            **{"objective": "Margin", "objective.lead": 1.0, "objective.temperature": 0.25},
            **{"solver": solver, **{f"solver.{key}": value for key, value in settings}},
            **{"beam": 1, "steps": 100_000_000, "early_stop": True, "safe_margin": 0.1},
            **{"precondition": True, "shortlist": shortlist, "handicap": 0.0},
            **{"round_length": round_length, **rest},
        }
