"""A capacity run's folder: a file for each finished search, and the rows of them all."""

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
    """All that decides the search for the longest start of one text that a vector holds."""

    model_id: str  # the model's fingerprint and site
    injection: dict[str, Any]
    recipe: RecipeRecord
    is_tuned: bool  # the recipe is `fast`, which a release may retune
    stride: int
    text: Text
    options: dict[str, Any]  # the budget, the length cap and the seed

    def file_name(self) -> str:
        """The name of its file, which stays the same when `fast` is retuned."""
        return self._name_under("fast" if self.is_tuned else self.recipe.id)

    def file_names(self) -> Iterator[str]:
        """Every name that a release has given to its file, today's first."""
        yield self.file_name()
        old_recipes = _fast_of_0_1_0() if self.is_tuned else [_flat_as_in_0_1_0(self.recipe)]
        yield from map(self._name_under, old_recipes)

    def _name_under(self, recipe: object) -> str:
        key = [self.model_id, self.injection, (recipe, self.stride), self.text, self.options]
        return f"{digest(key)}.json"

    def saved(self, folder: JobFolder) -> dict[str, Any] | None:
        """The content of its file, or None unless the folder holds one that is whole."""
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
        """How its recipe differs from that of a file which this same release saved."""
        if saved.get("release") != VERSION:
            return ""  # an earlier release's result is kept, and its row says which recipe it had
        return read_recipe(saved["recipe"], self.file_name()).changes(self.recipe)


def compare_with_folder(
    folder: Path, searches: Sequence[Search], saved: Sequence[dict[str, Any] | None]
) -> tuple[bool, str]:
    """Whether the folder holds this run, or a part of it, and if it holds another, how it differs.

    Args:
      folder: the output, which need not exist.
      searches: those of this run.
      saved: for each, what `Search.saved` found.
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
    lost = [row for row in _rows(folder) if not any(one.items() <= row.items() for one in kept)]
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
    """A published recipe, with the keys in the order from which release 0.1.0 made a name."""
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
    """The descriptions of `fast` from which 0.1.0 made a file's name, as its files hold none.

    Two builds had that number. Each tuned `fast` for an LSTM, for a block and for a prefix.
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
