"""Writes a DataFrame of aggregate results as a CSV file, or formats it for the terminal."""

from sentspace_jax.analysis.recoverability import CURVE
from sentspace_jax.errors import needs_extra
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.tables import write_table
from sentspace_jax.text.display import printable

with needs_extra("study"):
    import pandas as pd

# Columns whose names end like this are saved but not printed.
_DETAILS = "_sd", "_low", "_high", "after_error", "fitted_by", "own_dim", "training_percent", "runs"


def write_frame(path: PathLike, table: pd.DataFrame) -> None:
    """Writes a table as CSV, with six significant digits and empty cells for missing values."""
    rows = table.astype(object).where(table.notna(), None).itertuples(index=False, name=None)
    write_table(path, table.columns, rows, float_format=".6g")


def format_table(table: pd.DataFrame) -> str:
    """Formats the main columns of a table as aligned text."""
    shown = table[[column for column in table.columns if not column.endswith(_DETAILS)]]
    if "threshold" in shown:
        shown = _with_dimensions_in_words(shown)
    shown = shown.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    return shown.to_string(index=False, float_format="{:.4g}".format)


def _with_dimensions_in_words(table: pd.DataFrame) -> pd.DataFrame:
    """Words the thresholds and the empty cells of `effective_dimensions(rows, [None, ...])`."""
    is_best = table["threshold"].isna()
    thresholds = table["threshold"].astype(float).map("above {:g}".format)
    # Some dim is always the best, so a setting has no dim in any row only if it recovered nothing.
    has_dim = table.groupby(CURVE)["dim"].transform("count") > 0
    missing = has_dim.map({True: "not reached", False: "none recovered"})
    dims = {name: table[name].astype(object).fillna(missing) for name in ("dim", "low", "high")}
    return table.assign(**dims, threshold=thresholds.mask(is_best, "best dim (Eq. 8)"))
