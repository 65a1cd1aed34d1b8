import jax
import numpy as np
from hypothesis import given, strategies as st

from sentspace_jax.jax_utils.trees import only_if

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


def test_a_single_row_gets_a_branch_since_xla_would_hoist_its_work_out_of_a_loop():
    one = jax.vmap(lambda flag, row: only_if(flag, jax.numpy.exp, row, otherwise=row))
    row = np.zeros((1, 5), np.float32)
    assert [one(np.array([flag]), row).max() for flag in (False, True)] == [0, 1]
    assert "stablehlo.while" not in jax.jit(one).lower(np.array([True]), row).as_text()
