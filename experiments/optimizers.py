"""CG against Adam, at the paper's rate and a tuned one, with equal evaluations."""

import launching
import studying
from absl import flags

from sentspace_jax.analysis.study import experiments

EVALUATIONS = flags.DEFINE_integer("evaluations", 1000, "For each sentence and optimizer.")
TUNING_COUNT = flags.DEFINE_integer("tuning_count", 20, "Sentences on which the rate is chosen.")
flags.DEFINE_list("rates", "0.003,0.01,0.03,0.1,0.3", "The rates that Adam is tried at.")

if __name__ == "__main__":
    studying.launch(
        lambda workspace, design: experiments.optimizers(
            workspace,
            design,
            EVALUATIONS.value,
            launching.numbers("rates", float),
            TUNING_COUNT.value,
        )
    )
