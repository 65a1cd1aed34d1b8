"""Keeping compiled programs between runs. The command turns this on; importing never does."""

import contextlib
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax._src import compilation_cache as _jax_cache

from sentspace_jax.runtime.activity import watch_compiling

# JAX has no public way to drop an entry. Should this name go, damaged entries only warn again.
_read: Any = getattr(_jax_cache, "get_executable_and_time", None)
_enabled = False


def enable_compilation_cache() -> None:
    """Caches under the user's own cache folder, unless JAX has been given another."""
    global _enabled
    if not jax.config.values["jax_compilation_cache_dir"]:
        try:
            # Without a home, older platformdirs leaves the ~ in, and expanding it raises.
            folder = platformdirs.user_cache_path("sentspace_jax").expanduser()
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except (OSError, RuntimeError):
            return  # without a writable home, runs only start more slowly
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    _jax_cache.get_executable_and_time = _read_or_remove
    _enabled = True
    watch_compiling()


def cache_folder() -> Path | None:
    """Where the library keeps its own entries beside JAX's. None unless it is on, and local."""
    settings: Any = jax.config
    folder = (
        _enabled and settings.jax_enable_compilation_cache and settings.jax_compilation_cache_dir
    )
    if not folder or "://" in folder:
        return None
    with contextlib.suppress(OSError):
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
    return Path(folder)


def _read_or_remove(cache_key: str, *arguments: Any, **options: Any) -> Any:
    """Makes a miss of a damaged entry. JAX writes in place, and never over an existing file."""
    try:
        return _read(cache_key, *arguments, **options)
    except Exception:  # each decompressor and each backend has its own type
        if not jax.config.values["jax_raise_persistent_cache_errors"]:
            folder = Path(jax.config.values["jax_compilation_cache_dir"])
            with contextlib.suppress(OSError):
                (folder / f"{cache_key}-cache").unlink()
                return None, None
        raise
