"""The paper's experiments, from raw text to figures."""

from sentspace_jax.errors import needs_extra

with needs_extra("study"):
    import matplotlib  # noqa: F401
    import pandas  # noqa: F401
