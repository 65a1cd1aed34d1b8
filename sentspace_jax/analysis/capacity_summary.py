"""Sums up the rows of a capacity run over their texts, for `summary.csv` and the printed table."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any

from tabulate import tabulate

from sentspace_jax.analysis.capacity_folder import INPUT, upgraded_row
from sentspace_jax.text.display import printable

Row = Mapping[str, Any]

LIMITS = "budget", "vector", "text"

# Rows that agree in these keys differ only in their text.
_SETTING = "model", "site", "dim", "method", "source", "budget", "max_tokens", "seed"
_MEDIANS = "tokens", "bits", "nats", "bits_per_number", "nats_per_number"


def by_setting(rows: Iterable[Row]) -> list[list[dict[str, Any]]]:
    """Groups the rows that differ only in their text, and keeps the sources of texts apart."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in map(upgraded_row, rows):
        groups.setdefault(tuple(row[key] for key in _SETTING), []).append(row)
    return list(groups.values())


def describe_setting(row: Row) -> str:
    """Names a row's setting in one line, as in "gpt2, block:6, dim 768, fast, random words"."""
    source = None if row["source"] == INPUT else row["source"]
    parts = row["model"], row["site"], f"dim {row['dim']}", row["method"], source
    return printable(", ".join(filter(None, parts)))


def summarize(rows: Iterable[Row]) -> list[dict[str, Any]]:
    """Makes the rows of `summary.csv`, with one for each setting and source of texts."""
    return [_summary_of(group) for group in by_setting(rows)]


def _summary_of(group: list[dict[str, Any]]) -> dict[str, Any]:
    """Computes the medians, the range of tokens and the counts of limits for one setting."""
    tokens = [row["tokens"] for row in group]
    limits = [row["limit"] for row in group]
    return {
        **{key: group[0][key] for key in _SETTING},
        "texts": len(group),
        **{key: statistics.median(row[key] for row in group) for key in _MEDIANS},
        "fewest_tokens": min(tokens),
        "most_tokens": max(tokens),
        **{f"limited_by_{limit}": limits.count(limit) for limit in LIMITS},
    }


def format_table(rows: Iterable[Row]) -> str:
    """Formats the rows of `run_capacity` as a Markdown table, with medians over the texts.

    A + after a number of tokens marks a text that was held whole. The last column gives each text's
    limit, or one word if they all have the same. A ? stands for a limit that was not recorded. If
    there are texts of random words, they get lines of their own and a column names the source.
    """
    groups = by_setting(rows)
    has_sources = any(group[0]["source"] != INPUT for group in groups)
    lines = []
    for group in groups:
        summary = _summary_of(group)
        each = (f"{row['tokens']}{'+' if row['whole'] else ''}" for row in group)
        limits = [row["limit"] or "?" for row in group]
        line = {
            "Model": printable(summary["model"]),
            "Site": summary["site"],
            "dim": summary["dim"],
            "Method": summary["method"],
            **({"Source": summary["source"]} if has_sources else {}),
            "Budget (TFLOP)": f"{summary['budget']:g}",
            "Tokens": f"{summary['tokens']:g}",
            "Each text": ", ".join(each),
            "Bits a number": f"{summary['bits_per_number']:.2f}",
            "Nats": f"{summary['nats']:.0f}",
            "Limit": ", ".join(limits if len(set(limits)) > 1 else limits[:1]),
        }
        lines.append(line)
    return tabulate(lines, "keys", "github", stralign=None, disable_numparse=True)
