"""Measures recovery by model, dim and sentence length, as in the paper's Figure 2.

It also reports each model's effective dimensions: the smallest dim that passes each of --thresholds
(Eq. 7), and the best dim (Eq. 8). The tables go to OUTPUT/results/recoverability.*.csv.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching, studying
from common.reporting import Tables
from sentspace_jax.analysis.recoverability import check_threshold, effective_dimensions


def run() -> Tables:
    """Runs the sweep, and adds the table of effective dimensions to its tables."""
    thresholds = launching.numbers("thresholds", float)
    for threshold in thresholds:
        check_threshold(threshold)
    rows, tables = studying.sweep("recoverability")
    return tables | {"effective_dimension": effective_dimensions(rows, [None, *thresholds])}


if __name__ == "__main__":
    launching.define_thresholds_flag()
    studying.launch("recoverability", run)
