"""Figure 2: recovery by model, dim and sentence length, and the effective dimensions."""

import launching
import studying
from reporting import Tables

from sentspace_jax.analysis.recoverability import check_threshold, effective_dimensions


def run() -> Tables:
    thresholds = launching.numbers("thresholds", float)
    for threshold in thresholds:
        check_threshold(threshold)
    rows, tables = studying.sweep("recoverability")
    return tables | {"effective_dimension": effective_dimensions(rows, [None, *thresholds])}


if __name__ == "__main__":
    launching.define_thresholds_flag()
    studying.launch("recoverability", run)
