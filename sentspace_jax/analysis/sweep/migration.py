"""Finds the finished work of a sweep that release 0.1.0 began, so that the sweep can resume.

That release named a chunk by a digest of its recipe's flat description, and its sweep.json held
only the words that the user had typed, such as "fast". Each chunk's vector file holds the
description, so the chunks themselves show what those words stood for.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.analysis.sweep.chunks import Chunk
from sentspace_jax.errors import InputError
from sentspace_jax.storage.arrays import read_archive
from sentspace_jax.storage.recipe_record import RecipeRecord, is_recipe_key_of_0_1_0, read_recipe
from sentspace_jax.storage.records import parse_json


class OldChunks:
    """An index, by recipe, of the chunks that release 0.1.0 left in a folder."""

    def __init__(self, store: Path, current: Iterable[Chunk]) -> None:
        """Reads the recipe of each file in the folder `store` that is not one of `current`."""
        self._store = store
        self._recipes: dict[str, tuple[RecipeRecord, dict[str, Any]]] = {}
        for path in sorted({*store.glob("*.npz")} - {store / chunk.file() for chunk in current}):
            with contextlib.suppress(InputError, KeyError):  # a damaged chunk is fitted again
                metadata = parse_json(str(read_archive(path, ["metadata"])["metadata"]), path)
                fitting = metadata["fitting"]
                if "solver_settings" not in fitting:
                    flat = {key: fitting[key] for key in fitting if is_recipe_key_of_0_1_0(key)}
                    record = read_recipe(flat, path)
                    self._recipes[record.id] = record, flat

    def key(self, chunk: Chunk, recipe: RecipeRecord) -> str | None:
        """Returns the key of the old file that holds this chunk under this recipe, if any does."""
        if recipe.id not in self._recipes:
            return None
        key = chunk.key_under(self._recipes[recipe.id][1])
        return key if (self._store / f"{key}.npz").exists() else None

    def recipe_of(self, chunks: Sequence[Chunk], texts: Mapping[str, str]) -> RecipeRecord | None:
        """Returns the recipe by which 0.1.0 fitted these chunks, or None if no file shows it.

        Args:
            chunks: Chunks that have the same `Chunk.fitting`.
            texts: The recipes of the old sweep by name, as the user typed them.
        """
        today = chunks[0].record
        text = texts.get(chunks[0].recipe_name)
        if text is None:
            return None
        found = [
            recipe
            for recipe, _ in self._recipes.values()
            if any(self.key(chunk, recipe) for chunk in chunks)
            and not recipe.chosen_changes(today)
            and _has_options(recipe, _options(text))
        ]
        if today in found:
            return today
        # The chunks of "fast:shortlist=100" would also pass for those of "fast".
        for other in texts.values():
            if not _options(other).items() <= _options(text).items():
                found = [recipe for recipe in found if not _has_options(recipe, _options(other))]
        return found[0] if len(found) == 1 else None


def _options(text: str) -> dict[str, float]:
    """Returns the numeric fields that a recipe's text sets, as in "fast:shortlist=100"."""
    pairs = re.findall(r":(\w+)=(-?[\d.]+(?:[eE][-+]?\d+)?|true|false)", text)
    numbers = {"true": "1", "false": "0"}
    fields = RecipeRecord.__struct_fields__
    return {name: float(numbers.get(value, value)) for name, value in pairs if name in fields}


def _has_options(recipe: RecipeRecord, options: Mapping[str, float]) -> bool:
    return all(getattr(recipe, name) == value for name, value in options.items())


def new_names(before: Mapping[str, Any], now: Mapping[str, Any]) -> dict[str, str]:
    """Maps each absolute path that named a model or data set in an old grid to its current name.

    Both grids, `before` and `now`, are the settings that `describe_grid` gives.
    """
    names = {}
    for key, identity in before.items():
        kind, _, name = key.partition(" ")
        if kind in ("model", "dataset") and key not in now and Path(name).is_absolute():
            same = [new for new in now if new.startswith(f"{kind} ") and now[new] == identity]
            if same:
                names[name] = same[0].removeprefix(f"{kind} ")
    return names


def migrated_grid(before: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Rewrites an old grid's settings with the `names` from `new_names`, and current options."""
    grid = {}
    for key, value in before.items():
        if key.startswith("recipe "):
            value = str(value).replace(":handicap=", ":logit_bias=")
        for kind in ("model ", "dataset ", "dims of "):
            if key.startswith(kind) and key.removeprefix(kind) in names:
                key = kind + names[key.removeprefix(kind)]
        grid[key] = value
    return grid
