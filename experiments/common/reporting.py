"""Writes, reads and prints the tables of aggregate results that launchers produce."""

from pathlib import Path
from typing import TypeAlias

from sentspace_jax.analysis.tables import format_table as format_table, pd, write_frame
from sentspace_jax.errors import InputError
from sentspace_jax.storage.tables import original_text

Table: TypeAlias = pd.DataFrame
Tables = dict[str, Table]


def write_tables(folder: Path, experiment: str, tables: Tables) -> None:
    """Writes each table into the folder as EXPERIMENT.NAME.csv, where NAME is its key."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        write_frame(folder / f"{experiment}.{name}.csv", table)


def read_table(path: Path) -> Table:
    """Reads a table that `write_tables` wrote.

    The names of models, data sets and recipes stay text, even when they look like a number (`0.1`)
    or a missing value (`NA`).
    """
    names = dict.fromkeys(("model", "dataset", "recipe"), str)
    try:
        table = pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise InputError(f"{path} is damaged: {str(error).strip()}") from error
    for column in table.columns[table.dtypes.map(pd.api.types.is_string_dtype)]:
        table[column] = table[column].map(_original)
    return table


def _original(cell: object) -> object:
    """Removes the quote that was written to keep a spreadsheet from taking text for a formula."""
    return original_text(cell) if isinstance(cell, str) else cell
