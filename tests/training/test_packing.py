"""Packing puts a batch's tokens before its padding, and can be undone."""

from unittest import mock

import jax
import numpy as np
from hypothesis import given, settings, strategies as st

from sentspace_jax.training.packing import Packing


@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(0, 5), min_size=4, max_size=4),
    tile_size=st.sampled_from([1, 3, 64]),
    devices=st.sampled_from([1, 2]),
)
def test_the_used_tiles_hold_every_token_and_no_tile_more(lengths, tile_size, devices):
    mask = np.arange(5)[:, None] < np.array(lengths)
    values = np.arange(1, 41).reshape(5, 4, 2)
    with mock.patch.object(jax, "device_count", return_value=devices):
        packing = Packing.of(mask, tile_size)
    tiles, is_token = np.asarray(packing.pack(values)), np.asarray(packing.pack(mask))

    used = int(packing.used_tiles)
    assert is_token.any(axis=(1, 2)).tolist() == [index < used for index in range(len(tiles))]
    for device, own in enumerate(np.split(np.arange(4), devices)):
        expected = [row for index in own for row in values[: lengths[index], index].tolist()]
        assert tiles[:, device][is_token[:, device]].tolist() == expected
    np.testing.assert_array_equal(packing.unpack(tiles), values)
