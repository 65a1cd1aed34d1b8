"""Compares the settings of a sweep with baselines, sentence by sentence."""

from collections.abc import Iterator, Sequence
from typing import Any

from common.reporting import Table
from sentspace_jax.analysis.recoverability import SETTINGS, paired_difference
from sentspace_jax.errors import InputError, check_choice

Baseline = tuple[str, str]
"""A setting, such as "dim", and the value of it with which its other values are compared."""


def parse_baselines(entries: Sequence[str]) -> list[Baseline]:
    """Reads the entries of --against, each of which is SETTING=VALUE."""
    baselines = []
    for entry in entries:
        setting, equals, value = entry.partition("=")
        if not equals:
            raise InputError("--against takes SETTING=VALUE, as in dim=1024")
        check_choice("a setting", setting, SETTINGS)
        baselines.append((setting, value))
    return baselines


def differences(rows: Table, setting: str, value: str, measure: str) -> Iterator[dict[str, Any]]:
    """Compares each value of one setting with a baseline value, where all other settings agree.

    Args:
        rows: The rows of one or more sweeps.
        setting: The setting that varies, such as "dim".
        value: The baseline's value of that setting, as text.
        measure: The column to compare, such as "bleu".

    Yields:
        A row with the settings, their mean measure minus the baseline's, and the `low` and `high`
        ends of that difference's interval.
    """
    if not (rows[setting].astype(str) == value).any():
        raise InputError(f"no row has the {setting} {value}")
    other_settings = [name for name in SETTINGS if name != setting]
    for _, group in rows.groupby(other_settings, sort=False):
        by_value = dict(list(group.groupby(group[setting].astype(str), sort=False)))
        baseline = by_value.pop(value, None)
        if baseline is None:
            continue
        for compared in by_value.values():
            difference = paired_difference(compared, baseline, measure)
            yield {
                **compared.iloc[0][list(SETTINGS)],
                "against": f"{setting} {value}",
                measure: difference.mean,
                "low": difference.low,
                "high": difference.high,
            }


def tabulate_differences(rows: Table, baselines: Sequence[Baseline], measure: str) -> Table:
    """Makes one table of the `differences` from each of several baselines."""
    return Table([row for baseline in baselines for row in differences(rows, *baseline, measure)])
