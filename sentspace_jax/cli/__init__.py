"""The `sentspace` command: parsing and printing only.

Commands import JAX inside `run`, so that `--help` and usage errors answer at once.
"""
