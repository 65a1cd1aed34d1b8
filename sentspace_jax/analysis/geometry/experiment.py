"""All three measures, for each recipe and beside the baselines."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentspace_jax.analysis import editing
from sentspace_jax.analysis.geometry.fits import describe_fits
from sentspace_jax.analysis.geometry.hidden_states import mean_states
from sentspace_jax.analysis.geometry.sentiment import Judge, Reviews, transfer
from sentspace_jax.analysis.geometry.similarity import RatedPair, correlate
from sentspace_jax.analysis.study.tables import Tables, write_tables
from sentspace_jax.errors import needs_extra
from sentspace_jax.fitting.recipes import parse_recipe
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.sentences import longest_sentence

with needs_extra("study"):
    import pandas as pd

# A direction may keep a review from ending, and no review is this long.
_MAX_TOKENS = 64


def run_geometry(
    space: SentenceSpace,
    recipes: Mapping[str, str],
    sides: Sequence[Reviews],
    pairs: Sequence[RatedPair],
    output: PathLike,
    *,
    strengths: Sequence[float],
    seed: int = 0,
    progress: bool = False,
) -> Tables:
    """Writes the tables geometry.fits, .sentiment and .similarity, again after each recipe.

    Args:
      space: at its model's own dim.
      recipes: a label for each, and its text as in a sweep.
      sides: the negative reviews and the positive ones.
      pairs: for similarity.
      output: a folder.
      strengths: multiples of the difference between the two sentiments' means.
      seed: of the fits, the controls and the intervals; the second fit takes the next.
      progress: whether to show progress bars.
    """
    parsed = {label: parse_recipe(text, model=space.model) for label, text in recipes.items()}
    for strength in strengths:
        editing.check_strength(strength)
    Path(output).mkdir(parents=True, exist_ok=True)
    random, judge = np.random.RandomState(seed), Judge(sides)
    sources = [text for side in sides for text in side.sources]
    distinct = sorted({text: row for row, text in enumerate(sources)}.values())
    rated = [text for pair in pairs for text in pair[:2]]
    baselines = {
        "hidden states": editing.direction(space, *(mean_states(space, s.examples) for s in sides)),
        "random": random.standard_normal(space.dim),
    }
    controls = mean_states(space, rated), random.standard_normal((len(rated), space.dim))
    rows: dict[str, list[dict[str, Any]]] = {
        "fits": [],
        "sentiment": [{"recipe": "", "strength": np.nan} | row for row in judge.bounds()],
        "similarity": [
            {"vectors": name} | correlate(z, pairs, seed)
            for name, z in zip(baselines, controls, strict=True)
        ],
    }
    tables: Tables = {}
    cap = longest_sentence(space.model, _MAX_TOKENS)
    for label, recipe in parsed.items():
        options: dict[str, Any] = {"recipe": recipe, "progress": progress}
        negative, positive, moved = (
            space.encode(group, seed=seed, max_tokens=cap, **options)
            for group in (sides[0].examples, sides[1].examples, sources)
        )
        directions = {"z": editing.direction(space, negative, positive), **baselines}
        found = transfer(space, moved, directions, strengths, judge)
        rows["sentiment"] += [{"recipe": label} | row for row in found]
        texts = [sources[row] for row in distinct]
        shape = describe_fits(space, texts, moved[distinct], seed, max_tokens=cap, **options)
        rows["fits"].append({"recipe": label, **shape})
        z = space.encode(rated, seed=seed, **options).z
        rows["similarity"].append({"vectors": f"z, {label}"} | correlate(z, pairs, seed))
        tables = {name: pd.DataFrame(lines) for name, lines in rows.items()}
        write_tables(Path(output), "geometry", tables)
    return tables
