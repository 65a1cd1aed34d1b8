"""Figure 2: recovery by model, dim and sentence length, and the effective dimensions."""

import launching
import studying
from absl import flags

from sentspace_jax.analysis.study import experiments

flags.DEFINE_list("thresholds", "50,80,99", "Of exact match, for the effective dimension.")

if __name__ == "__main__":
    studying.launch(
        lambda workspace, design: experiments.recoverability(
            workspace, design, launching.numbers("thresholds", float)
        )
    )
