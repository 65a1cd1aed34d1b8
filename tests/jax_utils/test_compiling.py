import jax
import pytest

from sentspace_jax.jax_utils.compiling import FULL_EFFORT, NO_EFFORT, compiler_options

choose = compiler_options.__wrapped__  # The cache would remember another test's XLA_FLAGS.


@pytest.mark.parametrize("effort", [NO_EFFORT, FULL_EFFORT])
def test_a_gpu_searches_for_no_kernels_and_xla_knows_those_options(effort, monkeypatch):
    jax.devices()  # XLA reads its flags once, and must not miss those of the other tests.
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    options = choose("gpu", effort)
    assert options == {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
    assert jax.jit(lambda x: x + 1, compiler_options=options)(1) == 2
    assert choose("tpu", effort) is None


def test_what_the_user_sets_in_xla_flags_is_not_overridden(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_autotune_level=4 --xla_backend_optimization_level=2")
    assert choose("gpu", FULL_EFFORT) == {"xla_gpu_enable_triton_gemm": False}
    assert choose("cpu", NO_EFFORT) is None
