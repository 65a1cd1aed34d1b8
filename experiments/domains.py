"""Figure 3: other domains, shuffled words and random tokens."""

import launching
import studying
from absl import flags

from sentspace_jax.analysis.study import experiments

flags.DEFINE_list("datasets", None, "Out-of-domain text, each [LABEL=]FILE.", required=True)

if __name__ == "__main__":
    studying.launch(
        lambda workspace, design: experiments.domains(
            workspace, design, launching.named("datasets")
        )
    )
