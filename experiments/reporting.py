"""Aggregate tables, printed and on disk. They hold no text, and figures need nothing else."""

from pathlib import Path
from typing import TypeAlias

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.files import atomic_write

with needs_extra("study"):
    import pandas as pd

Table: TypeAlias = pd.DataFrame
Tables = dict[str, Table]


def write_tables(folder: Path, experiment: str, tables: Tables) -> None:
    """Writes each table as EXPERIMENT.TABLE.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        with atomic_write(folder / f"{experiment}.{name}.csv") as file:
            table.to_csv(file, index=False, lineterminator="\n", float_format="%.6g")


def read_table(path: Path) -> Table:
    """One that `write_tables` wrote. Names stay text, even such as `0.1` and `NA`."""
    names = dict.fromkeys(("model", "dataset", "recipe"), str)
    try:
        return pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise InputError(f"{path} is damaged: {str(error).strip()}") from error


def format_table(table: Table) -> str:
    """The columns that people read first, as aligned text."""
    hidden = ("_sd", "after_error", "fitted_by", "own_dim", "training_percent", "runs")
    shown = table[[column for column in table.columns if not column.endswith(hidden)]]
    if "threshold" in shown:
        dims = shown[["dim", "low", "high"]].astype(object).fillna("not reached")
        shown = shown.assign(**dims, threshold=shown["threshold"].astype(object).fillna("none"))
    return shown.to_string(index=False, float_format="{:.4g}".format)
