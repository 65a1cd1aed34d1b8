"""Compares the settings of finished sweeps with a baseline, sentence by sentence.

Each difference comes with a 95% bootstrap interval. Pairing the sentences cancels what makes a
sentence hard under both settings. The table is written to OUTPUT/compare.differences.csv.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.launching import FLAGS
from common.reporting import Table, format_table, write_tables
from sentspace_jax.analysis.recoverability import MEASURES, SETTINGS, paired_difference
from sentspace_jax.analysis.sweep import read_rows
from sentspace_jax.errors import InputError, check_choice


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
    check_choice("a setting", setting, SETTINGS)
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


def read_sweeps(folders: list[str]) -> Table:
    """Reads the rows of several sweeps, and refuses sweeps that disagree about the same fit."""
    rows = Table([row for folder in folders for row in read_rows(folder)])
    # Rows of release 0.1.0 have no recipe_id, and may otherwise equal newer ones.
    rows = rows.drop(columns="recipe_id", errors="ignore").drop_duplicates()
    clashes = rows[rows.duplicated([*SETTINGS, "sentence", "init", "projection"])]
    if len(clashes):
        setting = ", ".join(f"{key} {clashes.iloc[0][key]}" for key in SETTINGS)
        raise InputError(f"two of --sweeps differ on {setting}: give their recipes other labels")
    return rows


def run() -> None:
    """Writes and prints the differences from each baseline of --against."""
    if not all("=" in entry for entry in FLAGS.against):
        raise InputError("--against takes SETTING=VALUE, as in dim=1024")
    rows = read_sweeps(FLAGS.sweeps)
    found: list[dict[str, Any]] = []
    for baseline in FLAGS.against:
        setting, _, value = baseline.partition("=")
        found += differences(rows, setting, value, FLAGS.measure)
    table = Table(found)
    if table.empty:
        raise InputError("no two settings differ in just one of those of --against")
    launching.make_output_folder(FLAGS.output)
    launching.check_output(Path(FLAGS.output, "compare.differences.csv"), ".csv")
    write_tables(Path(FLAGS.output), "compare", {"differences": table})
    print(format_table(table))


if __name__ == "__main__":
    launching.define_output_flag("The folder for the table.")
    flags.DEFINE_list(
        "sweeps", None, "The folders of finished sweeps over the same sentences.", required=True
    )
    flags.DEFINE_list(
        "against",
        None,
        "The baselines, each as SETTING=VALUE, as in dim=1024,beam=5.",
        required=True,
    )
    flags.DEFINE_enum("measure", "bleu", MEASURES, "The measure of recovery that is compared.")
    launching.define_overwrite_flag()
    launching.launch(run)
