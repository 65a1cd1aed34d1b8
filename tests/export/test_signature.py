"""What a checkpoint tells other tools' users: its default margin and its weights' signature."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.models.sources import find_source
from sentspace_jax.models.transformer.checkpoint import HALF_PRECISION_MARGIN, identify_transformer
from sentspace_jax.models.transformer.signature import (
    Sample,
    hash_samples,
    same_weights,
    sampled_indices,
)
from tests.helpers import change_json, pretrained_folder

DTYPES = st.sampled_from([np.float32, np.float16, ml_dtypes.bfloat16])


def hashes(matrix, name="layers.0.weight"):
    values = matrix[sampled_indices(matrix.shape)].astype(np.float32)
    return hash_samples([Sample(name, matrix.shape, values)])


def random_matrix(scale):
    return (scale * np.random.RandomState(0).standard_normal((48, 40))).astype(np.float32)


@given(st.sampled_from([1e-7, 1e-4, 0.02, 30]), DTYPES, st.lists(DTYPES, max_size=3))
def test_no_series_of_conversions_changes_the_signature(scale, stored, conversions):
    converted = weights = random_matrix(scale).astype(stored)
    for dtype in conversions:
        converted = converted.astype(np.float32).astype(dtype)
    assert same_weights(hashes(weights), hashes(converted, "_orig_mod.model.layers.0.weight"))


@given(st.integers(1, 3000), st.integers(1, 3000))
def test_every_row_and_column_is_sampled_and_no_entry_twice(height, width):
    rows, columns = sampled_indices((height, width))
    assert (len(set(rows)), len(set(columns))) == (height, width)
    assert len(set(rows * width + columns)) == len(rows)


def test_a_small_change_or_another_block_is_other_weights():
    weights = random_matrix(0.02)
    assert not same_weights(hashes(weights), hashes(weights + np.float32(1e-6)))
    assert not same_weights(hashes(weights), hashes(weights, "layers.1.weight"))


@pytest.mark.parametrize(
    ("name", "changes", "margin"),
    [
        ("gpt2", {}, 0.1),
        ("gpt2", {"dtype": "bfloat16"}, HALF_PRECISION_MARGIN),
        ("gpt2", {"dtype": None, "torch_dtype": "float16"}, HALF_PRECISION_MARGIN),
        ("llama-tied", {"dtype": None}, HALF_PRECISION_MARGIN),
        ("qwen2", {"dtype": "float32"}, HALF_PRECISION_MARGIN),
    ],
)
def test_half_precision_widens_the_default_margin(tmp_path, name, changes, margin):
    folder = pretrained_folder(name, tmp_path)
    change_json(folder / "config.json", **changes)
    model = ss.load(folder).model
    assert make_recipe(model=model).safe_margin == margin
    assert json.loads(json.dumps(model.weights_signature)) == model.weights_signature
    found = identify_transformer(find_source(folder))
    assert found == (model.fingerprint, model.weights_signature)
