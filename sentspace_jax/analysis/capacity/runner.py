"""Capacity over spaces, methods and texts: one row each, saved as it comes."""

import hashlib
import itertools
import json
import logging
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.analysis.capacity.methods import Method
from sentspace_jax.analysis.capacity.search import measure_capacity
from sentspace_jax.analysis.sweep.grid import identify
from sentspace_jax.errors import InputError, check_seed
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike, write_rows
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.records import check_format_version, read_json, write_json
from sentspace_jax.text.sentences import length_cap

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_SETTINGS = ("model", "site", "dim", "method", "budget")

Row = dict[str, Any]


def run_capacity(
    spaces: Sequence[SentenceSpace],
    methods: Sequence[Method],
    texts: Sequence[str],
    output: PathLike,
    *,
    budget: float,
    max_tokens: int | None = None,
    seed: int = 0,
) -> list[Row]:
    """Writes `rows.jsonl` in the folder `output`. It reuses any run that the folder holds."""
    check_seed("seed", seed)
    caps = [length_cap(space.model, max_tokens) for space in spaces]
    folder, rows = Path(output), []
    with JobFolder(folder).locked():
        for (space, cap), method, (index, text) in itertools.product(
            zip(spaces, caps, strict=True), methods, enumerate(texts)
        ):
            options: dict[str, Any] = {"budget": budget, "max_tokens": cap, "seed": seed}
            row = {"model": space.model.name, "site": space.model.site, "dim": space.dim}
            row |= {"method": method.name, "text": index, **options}
            rows.append(row | _measures(folder, space, method, text, options))
            logger.info(json.dumps(rows[-1]))
        write_rows(folder / "rows.jsonl", rows)
    return rows


def _measures(
    folder: Path, space: SentenceSpace, method: Method, text: str, options: Mapping[str, Any]
) -> Row:
    fitting = method.recipe(space.model).describe(space.dim), method.stride
    deciding = identify(space.model), space.described_injection, fitting, text, options
    path = folder / f"{hashlib.sha256(json.dumps(deciding).encode()).hexdigest()[:24]}.json"
    if saved := _saved_measures(path):
        return saved
    start = time.perf_counter()
    found = measure_capacity(space, text, method, **options)._asdict()
    z = found.pop("z")
    found |= {"bits_per_number": found["bits"] / space.dim}
    found |= {"seconds": time.perf_counter() - start}
    vector = None if z is None else z.tolist()
    write_json(path, {"format_version": FORMAT_VERSION, "measures": found, "z": vector})
    return found


def _saved_measures(path: Path) -> Row | None:
    if not path.exists():
        return None
    try:
        saved = read_json(path)
    except InputError as error:
        logger.warning(f"{error}; measuring it again")
        return None
    check_format_version(path, saved.get("format_version"), FORMAT_VERSION)
    return saved.get("measures")


def format_table(rows: Sequence[Row]) -> str:
    """Markdown, with medians over the texts. A + marks a text that was held whole."""
    lines = [
        "| Model | Site | dim | Method | Budget (TFLOP) | Tokens | Each text | Bits a number |",
        "|---" * 8 + "|",
    ]
    for (*setting, budget), group in itertools.groupby(
        rows, lambda row: [row[name] for name in _SETTINGS]
    ):
        runs = list(group)
        cells = [
            *(str(value or "") for value in setting),
            f"{budget / 1e12:g}",
            f"{statistics.median(run['tokens'] for run in runs):g}",
            ", ".join(f"{run['tokens']}{'+' * run['whole']}" for run in runs),
            f"{statistics.median(run['bits_per_number'] for run in runs):.2f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
