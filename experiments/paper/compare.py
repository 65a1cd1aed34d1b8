"""Compares the settings of finished sweeps with a baseline, sentence by sentence.

Each difference comes with a 95% bootstrap interval. Pairing the sentences cancels what makes a
sentence hard under both settings. The table is written to OUTPUT/compare.differences.csv.
"""

import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.comparing import parse_baselines, tabulate_differences
from common.launching import FLAGS
from common.reporting import Table, format_table, write_tables
from sentspace_jax.analysis.recoverability import MEASURES, SETTINGS
from sentspace_jax.analysis.sweep import read_rows
from sentspace_jax.errors import InputError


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
    baselines = parse_baselines(FLAGS.against)
    table = tabulate_differences(read_sweeps(FLAGS.sweeps), baselines, FLAGS.measure)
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
