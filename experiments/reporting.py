"""Aggregate tables, printed and on disk. They hold no text, and figures need nothing else."""

from pathlib import Path
from typing import TypeAlias

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.tables import original_text, write_table

with needs_extra("study"):
    import pandas as pd

Table: TypeAlias = pd.DataFrame
Tables = dict[str, Table]


def write_tables(folder: Path, experiment: str, tables: Tables) -> None:
    """Writes each table as EXPERIMENT.TABLE.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        rows = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
        write_table(folder / f"{experiment}.{name}.csv", table.columns, rows, float_format=".6g")


def read_table(path: Path) -> Table:
    """One that `write_tables` wrote. Names stay text, even such as `0.1`, `NA` and `-x`."""
    names = dict.fromkeys(("model", "dataset", "recipe"), str)
    try:
        table = pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise InputError(f"{path} is damaged: {str(error).strip()}") from error
    for column in table.columns[table.dtypes.map(pd.api.types.is_string_dtype)]:
        table[column] = table[column].map(_original)
    return table


def _original(cell: object) -> object:
    return original_text(cell) if isinstance(cell, str) else cell


def format_table(table: Table) -> str:
    """The columns that people read first, as aligned text."""
    hidden = ("_sd", "after_error", "fitted_by", "own_dim", "training_percent", "runs")
    shown = table[[column for column in table.columns if not column.endswith(hidden)]]
    if "threshold" in shown:
        dims = shown[["dim", "low", "high"]].astype(object).fillna("not reached")
        shown = shown.assign(**dims, threshold=shown["threshold"].astype(object).fillna("none"))
    return shown.to_string(index=False, float_format="{:.4g}".format)
