import jax
import numpy as np
from hypothesis import given, strategies as st

from sentspace_jax.runtime.trees import only_if

ROWS = 19
computed = []


def scaled(row, scale):
    jax.debug.callback(computed.append, row)
    return row * scale


@jax.jit
def batch(needed, rows):
    return jax.vmap(lambda flag, row: only_if(flag, scaled, row, 2.0, otherwise=-row))(needed, rows)


@given(st.lists(st.booleans(), min_size=ROWS, max_size=ROWS))
def test_only_the_rows_in_need_are_computed_but_for_one_part_of_the_batch(needed):
    rows = np.arange(1, ROWS + 1, dtype=np.float32)
    computed.clear()
    assert batch(np.array(needed), rows).tolist() == np.where(needed, 2 * rows, -rows).tolist()
    jax.effects_barrier()
    assert len(computed) == -(-sum(needed) // 3) * 3
