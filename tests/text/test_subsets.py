import numpy as np
from hypothesis import given, strategies as st

from sentspace_jax.text.subsets import reservoir_sample, sample_mask

sizes = st.integers(0, 30)


@given(sizes, sizes, sizes)
def test_a_sample_has_its_size_and_grows_at_its_end(total, size, seed):
    sample, seen = reservoir_sample(iter(range(total)), size, seed)
    assert (len(set(sample)), seen) == (min(size, total), total)
    assert reservoir_sample(range(total), size + 3, seed)[0][:size] == sample
    assert sum(sample_mask(size, total, seed)) == min(size, total)


def test_every_item_is_equally_likely():
    drawn = [item for seed in range(2000) for item in reservoir_sample(range(4), 2, seed)[0]]
    masks = [list(sample_mask(2, 4, seed)) for seed in range(2000)]
    np.testing.assert_allclose([np.bincount(drawn), np.sum(masks, axis=0)], 1000, rtol=0.08)
