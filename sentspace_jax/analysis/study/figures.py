"""Where the first release's notebook imports `line_panels` from."""

from sentspace_jax.analysis.plotting import line_panels as line_panels
