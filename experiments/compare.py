"""Differences between the settings of finished sweeps, sentence by sentence, with intervals."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import launching
from absl import flags
from launching import FLAGS
from reporting import Table, format_table, write_tables

from sentspace_jax.analysis.recoverability import MEASURES, SETTINGS, paired_difference
from sentspace_jax.analysis.sweep import read_rows
from sentspace_jax.errors import InputError, check_choice


def differences(rows: Table, setting: str, value: str, measure: str) -> Iterator[dict[str, Any]]:
    """Each other value of the `setting` less this one, wherever the other settings agree."""
    check_choice("a setting", setting, SETTINGS)
    if not (rows[setting].astype(str) == value).any():
        raise InputError(f"no row has the {setting} {value}")
    for _, group in rows.groupby([one for one in SETTINGS if one != setting], sort=False):
        sides = dict(list(group.groupby(group[setting].astype(str), sort=False)))
        baseline = sides.pop(value, None)
        for side in [] if baseline is None else sides.values():
            found = paired_difference(side, baseline, measure)
            against = {"against": f"{setting} {value}", measure: found.mean}
            yield {**side.iloc[0][list(SETTINGS)], **against, "low": found.low, "high": found.high}


def read_sweeps(folders: list[str]) -> Table:
    """Their rows. A run may be in several only if they agree on it."""
    rows = Table([row for folder in folders for row in read_rows(folder)])
    # Rows of release 0.1.0 have no recipe_id, and may otherwise equal newer ones.
    rows = rows.drop(columns="recipe_id", errors="ignore").drop_duplicates()
    clashes = rows[rows.duplicated([*SETTINGS, "sentence", "init", "projection"])]
    if len(clashes):
        setting = ", ".join(f"{key} {clashes.iloc[0][key]}" for key in SETTINGS)
        raise InputError(f"two of --sweeps differ on {setting}: give their recipes other labels")
    return rows


def run() -> None:
    if not all("=" in entry for entry in FLAGS.against):
        raise InputError("--against takes SETTING=VALUE, as in dim=1024")
    rows, baselines = read_sweeps(FLAGS.sweeps), (entry.partition("=") for entry in FLAGS.against)
    found = (differences(rows, setting, value, FLAGS.measure) for setting, _, value in baselines)
    table = Table([row for part in found for row in part])
    if table.empty:
        raise InputError("no two settings differ in just one of those of --against")
    launching.make_output_folder(FLAGS.output)
    launching.check_output(Path(FLAGS.output, "compare.differences.csv"), ".csv")
    write_tables(Path(FLAGS.output), "compare", {"differences": table})
    print(format_table(table))


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "A folder for the table.", required=True)
    flags.DEFINE_list("sweeps", None, "Folders of sweeps on the same sentences.", required=True)
    flags.DEFINE_list("against", None, "Baselines, as in dim=1024,beam=5.", required=True)
    flags.DEFINE_enum("measure", "bleu", MEASURES, "What is compared.")
    launching.define_overwrite_flag()
    launching.launch(run)
