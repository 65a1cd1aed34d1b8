"""Keeping compiled programs between runs. The command turns this on; importing never does."""

import os
from pathlib import Path

import jax


def enable_compilation_cache() -> None:
    """Caches under the user's own cache folder, unless JAX has been given another."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        try:
            home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
            folder = home / "sentspace_jax"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except (OSError, RuntimeError):
            return  # without a writable home, runs only start more slowly
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
