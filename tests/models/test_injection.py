import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.models.injection import make_injection
from tests.reference_decoder import ReferenceDecoder

INPUTS = np.array([1, 270, 0, 300, 2, 280], np.int32)


@pytest.mark.parametrize("dim", [40, 128, 384])
def test_logits_agree_with_numpy_and_zero_is_the_plain_model(tiny_folders, dim):
    space = ss.load(tiny_folders[0], dim=dim, projection_seed=7)
    z = 0.3 * np.random.RandomState(0).standard_normal(dim).astype(np.float32)
    for vector, expected in [
        (z, ReferenceDecoder(tiny_folders[0], dim, 7).logits(z, INPUTS)),
        (0 * z, ReferenceDecoder(tiny_folders[0]).logits(np.zeros(128), INPUTS)),
    ]:
        found = jax.jit(ss.logits)(space.model.network, space.injection, vector, INPUTS)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_projection_is_numpys_frozen_stream_with_unit_columns():
    matrix = np.asarray(make_injection(2, 1, projection_seed=0).matrix)
    first_two_draws = np.array([[1.76405235], [0.40015721]])
    np.testing.assert_allclose(matrix, first_two_draws / np.linalg.norm(first_two_draws), 1e-6)


@pytest.mark.parametrize(
    ("dim", "message"),
    [(1500, "nearest are 1024 and 2048"), (0, "at least 1"), (2.5, "whole"), (2**40, "at most")],
)
def test_wrong_dims_are_refused(dim, message):
    with pytest.raises(ss.InputError, match=message):
        make_injection(1024, dim)
