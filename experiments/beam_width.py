"""Table 2: the same fits, decoded at several beam widths."""

import studying

from sentspace_jax.analysis.study import experiments

if __name__ == "__main__":
    studying.launch(experiments.beam_width)
