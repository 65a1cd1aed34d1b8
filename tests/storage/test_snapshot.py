"""The saved state of a shared fit is restored only into the fields that it came from."""

import collections

import numpy as np
import pytest

from sentspace_jax.storage.snapshot import Snapshot

State = collections.namedtuple("State", "point gradient")
POINT = np.array([1, 2], np.float32)
GRADIENT = np.array([3, 4], np.float32)
ZEROS = np.zeros(2, np.float32)


@pytest.fixture
def snapshot(tmp_path):
    saved = Snapshot(tmp_path / "rows.bin")
    saved.save(POINT, State(POINT, GRADIENT))
    return saved


def test_fields_in_another_order_get_their_own_values(snapshot):
    reordered = collections.namedtuple("State", "gradient point")
    restored = snapshot.restore(reordered(ZEROS, ZEROS))
    np.testing.assert_array_equal(restored.point, POINT)
    np.testing.assert_array_equal(restored.gradient, GRADIENT)


def test_a_state_with_other_fields_gets_only_the_best_vector(snapshot):
    renamed = collections.namedtuple("State", "point momentum")
    assert snapshot.restore(renamed(ZEROS, ZEROS)) is None
    np.testing.assert_array_equal(snapshot.best_vector(2), POINT)
