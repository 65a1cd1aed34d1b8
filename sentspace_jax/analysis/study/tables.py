"""Aggregate tables on disk. They hold no text, and every figure is drawn from them alone."""

from pathlib import Path

import pandas as pd

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import atomic_write

Tables = dict[str, pd.DataFrame]


def write_tables(folder: Path, experiment: str, tables: Tables) -> None:
    """Writes each table as EXPERIMENT.TABLE.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        with atomic_write(folder / f"{experiment}.{name}.csv") as file:
            text = table.to_csv(index=False, lineterminator="\n", float_format="%.6g")
            file.write(text.encode())


def read_tables(folder: Path, experiment: str) -> Tables:
    """An experiment's tables; none if it has not run."""
    tables = {}
    for path in sorted(folder.glob(f"{experiment}.*.csv")):
        try:
            names = dict.fromkeys(("model", "dataset", "recipe"), str)
            table = pd.read_csv(path, dtype=names, keep_default_na=False, na_values=[""])
        except ValueError as error:
            raise InputError(f"{path} is damaged: {str(error).strip()}") from error
        tables[path.name.split(".")[1]] = table
    return tables


def format_table(table: pd.DataFrame) -> str:
    """The columns that people read first, as aligned text."""
    hidden = ("_sd", "after_error", "fitted_by", "own_dim", "training_percent", "runs")
    shown = table[[column for column in table.columns if not column.endswith(hidden)]]
    if "threshold" in shown:
        dims = shown[["dim", "low", "high"]].astype(object).fillna("not reached")
        shown = shown.assign(**dims, threshold=shown["threshold"].astype(object).fillna("none"))
    return shown.to_string(index=False, float_format=lambda number: f"{number:.4g}")
