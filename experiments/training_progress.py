"""Recovery as training proceeds, from the untrained model on."""

import studying

from sentspace_jax.analysis.study import experiments

if __name__ == "__main__":
    studying.launch(experiments.training_progress)
