import jax
import numpy as np
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

from sentspace_jax.jax_utils import selection

COUNT = 5
# Few distinct values make ties, and no subnormal ones, which a device takes for zero.
VALUES = st.sampled_from([-np.inf, -3.5, -(2.0**-99), 0.0, 2.0**-99, 1.0, 2.0**99, np.inf])
SCORES = arrays(np.float32, 1103, elements=VALUES)
RADIX, LARGEST, TOP_K = (
    jax.jit(function, static_argnums=1)
    for function in (selection.radix_select, selection.largest, selection.top_k)
)
ARGMAX = jax.jit(selection.argmax)


@given(SCORES)
def test_every_way_of_selecting_agrees_with_a_stable_sort(scores):
    best = np.argsort(-scores, kind="stable")[:COUNT].tolist()
    assert RADIX(scores, COUNT).tolist() == sorted(LARGEST(scores, COUNT).tolist()) == sorted(best)
    values, places = TOP_K(scores, COUNT)
    assert (values.tolist(), places.tolist()) == (scores[best].tolist(), best)
    assert ARGMAX(scores) == best[0]
