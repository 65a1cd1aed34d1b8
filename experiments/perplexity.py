"""Table 1: perplexity by model and corpus size."""

import studying
from absl import flags

from sentspace_jax.analysis.study import experiments

SCORED = flags.DEFINE_integer(
    "scored", 10**6, "The most sentences scored in a part.", lower_bound=1
)

if __name__ == "__main__":
    studying.launch(
        lambda workspace, design: experiments.perplexity(workspace, list(design.dims), SCORED.value)
    )
