"""Turns on the cache of compiled programs. The command does so, but importing never does."""

import functools
import logging
import threading
from pathlib import Path
from typing import Any

import jax
import platformdirs
from jax.experimental.compilation_cache import compilation_cache as jax_cache

from sentspace_jax.engine.cache.folder import CacheFolder, NotPrivateError, check_private
from sentspace_jax.process.activity import watch_compiling

logger = logging.getLogger(__name__)

# The most bytes that the cache takes, unless the user has set JAX's limit.
DEFAULT_LIMIT = 1 << 30
# If the user has named a folder, the cache goes in this subfolder of it. Other programs may keep
# entries in the named folder, and those must not be pruned.
_SUBFOLDER = "sentspace"

_cache: CacheFolder | None = None


def enable_compilation_cache() -> None:
    """Keeps compiled programs and preconditioners on disk, so that later runs start sooner.

    Call it once, before the first fit. The `sentspace` command calls it by itself. It changes JAX's
    cache settings for the whole process, which is why importing the library does not.

    The cache is the folder `sentspace_jax` in the user's cache folder. When it outgrows 1 GiB, the
    least recently used entries are removed. These settings of JAX change that:

    - `jax_compilation_cache_dir` moves the cache to the subfolder `sentspace` of the folder that it
      names. If it names a remote bucket, only JAX's own cache is used.
    - `jax_compilation_cache_max_size` replaces the limit on the size.
    - `jax_enable_compilation_cache=False` keeps the cache off.

    The entries are code that gets run. So a folder that another user owns or can write in is not
    used, not even by JAX, and a warning is logged. If the folder cannot be made, the cache stays
    off.
    """
    global _cache
    watch_compiling()
    settings = jax.config.values
    named = settings["jax_compilation_cache_dir"]
    if not settings["jax_enable_compilation_cache"] or active_cache() is not None:
        return
    if named and "://" in named.removeprefix("file://"):
        return  # JAX alone uses a bucket, under that bucket's own access rules
    size = settings["jax_compilation_cache_max_size"]
    _cache = None
    try:
        _cache = CacheFolder(_choose_folder(named), DEFAULT_LIMIT if size < 0 else size)
    except NotPrivateError as error:
        logger.warning("the cache is not used, so runs start more slowly: %s", error)
    except (OSError, RuntimeError):
        pass  # without a writable home, runs only start more slowly
    jax.config.update("jax_compilation_cache_dir", None if _cache is None else str(_cache.path))
    # JAX's own pruning would not count our entries, and reads a file for each entry at each write.
    jax.config.update("jax_compilation_cache_max_size", -1)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    jax_cache.reset_cache()  # JAX may have opened another folder already
    _seal_what_jax_writes()


def active_cache() -> CacheFolder | None:
    """Returns the cache's folder, or None if the cache is off or JAX has been given another."""
    settings: Any = jax.config
    if _cache is None or not settings.jax_enable_compilation_cache:
        return None
    return _cache if settings.jax_compilation_cache_dir == str(_cache.path) else None


def _choose_folder(named: str | None) -> Path:
    """Returns the cache's folder, given any folder that the user has named in JAX's settings."""
    if not named:
        # Without a home, older platformdirs leaves the ~ in, and expanding it raises.
        return platformdirs.user_cache_path("sentspace_jax").expanduser()
    folder = Path(named.removeprefix("file://")).expanduser()
    check_private(folder)
    for earlier in folder.glob("[0-9a-f]" * 64 + "-program"):  # left by version 0.1
        earlier.unlink(missing_ok=True)
    return folder / _SUBFOLDER


@functools.cache
def _seal_what_jax_writes() -> None:
    """Registers listeners that seal each entry of JAX's as soon as it is complete.

    `folder.py` explains seals. JAX reports a cache miss, writes the entry, and then reports the end
    of the compilation on the same thread.
    """
    thread = threading.local()

    def note_miss(event: str, **_: object) -> None:
        if event == "/jax/compilation_cache/cache_misses":
            thread.has_missed = True

    def seal(event: str, *_: object, **__: object) -> None:
        has_ended = event == "/jax/core/compile/backend_compile_duration"
        if has_ended and getattr(thread, "has_missed", False):
            thread.has_missed = False
            if _cache is not None:
                _cache.seal_new_entries()

    jax.monitoring.register_event_listener(note_miss)
    jax.monitoring.register_event_duration_secs_listener(seal)
