import warnings
import zlib

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache import compilation_cache

import sentspace_jax as ss


@pytest.fixture
def cache(tmp_path):
    before = jax.config.values["jax_compilation_cache_dir"]
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    compilation_cache.reset_cache()
    ss.enable_compilation_cache()
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    yield tmp_path
    jax.config.update("jax_compilation_cache_dir", before)
    compilation_cache.reset_cache()
    ss.enable_compilation_cache()


def run():
    """A new function each time, which JAX cannot find in its memory."""
    with warnings.catch_warnings(action="error"):
        assert jax.jit(lambda x: 3 * x + 1)(np.float32(2)).item() == 7


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"",
        lambda whole: b"garbage" * 99,
        lambda whole: zlib.compress(b"no program" * 99),
    ],
    ids=["truncated", "empty", "garbage", "compressed garbage"],
)
def test_a_damaged_entry_is_replaced_quietly_and_then_used(cache, damage):
    run()
    (entry,) = cache.glob("jit__lambda*-cache")
    entry.write_bytes(damaged := damage(entry.read_bytes()))
    run()
    assert entry.read_bytes() != damaged
    written = entry.stat().st_mtime_ns
    run()
    assert entry.stat().st_mtime_ns == written
