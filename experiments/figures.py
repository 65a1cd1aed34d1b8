"""Draws every figure of a study from its aggregate tables."""

import launching
from absl import flags

from sentspace_jax.analysis.study.figures import draw_figures

RESULTS = flags.DEFINE_string("results", None, "The folder of tables.", required=True)
OUTPUT = flags.DEFINE_string("output", None, "A folder for the figures.", required=True)

if __name__ == "__main__":
    launching.launch(lambda: print(*draw_figures(RESULTS.value, OUTPUT.value), sep="\n"))
