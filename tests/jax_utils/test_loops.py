import jax
import numpy as np
from hypothesis import given, strategies as st

from sentspace_jax.jax_utils.loops import map_wanted

VALUES = np.arange(1, 40, dtype=np.float32).reshape(3, 13)


@jax.jit
@jax.vmap
def scaled_and_sizes(values, wanted):
    def function(scale, values):
        return scale * values, np.full(len(values), len(values))

    return map_wanted(function, np.float32(10), (values,), wanted, tile=2)


@given(st.permutations(range(VALUES.size)), st.integers(0, VALUES.size))
def test_wanted_positions_fill_the_fewest_tiles_in_the_largest_calls(order, count):
    wanted = np.reshape(order, VALUES.shape) < count
    scaled, sizes = map(np.asarray, scaled_and_sizes(VALUES, wanted))
    np.testing.assert_array_equal(scaled, 10 * VALUES * wanted)
    whole, rest = divmod(count, 16)
    assert sizes[wanted].tolist() == [16] * 16 * whole + [rest + rest % 2] * rest
