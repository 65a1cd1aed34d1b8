"""`python -m sentspace_jax` is the `sentspace` command."""

import sys

from sentspace_jax.cli.main import run_process

if __name__ == "__main__":
    sys.exit(run_process())
