"""`Vectors.concatenate` and `to_dataframe`."""

import dataclasses
import sys

import numpy as np
import pyarrow as pa
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.editing import nearest_neighbours
from sentspace_jax.errors import MissingExtraError
from sentspace_jax.storage.prompts import StoredPrompt, StoredPrompts
from tests.helpers import digit_model

LONG = "0123" * 5


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


@pytest.fixture(scope="module")
def split(digits):
    return digits.encode(["01", LONG], split=True, lines=[3, 4])


def reloaded(vectors, tmp_path):
    vectors.save(tmp_path / "v.npz")
    return ss.Vectors.load(tmp_path / "v.npz")


def test_joined_texts_stay_apart_and_whole(digits, split, tmp_path):
    by_ids = dataclasses.replace(digits.encode([[3, 2]], seed=1), max_tokens=3)
    parts = by_ids, split, split[:0], split[split.text_index == 1]
    joined = reloaded(ss.Vectors.concatenate(iter(parts)), tmp_path)
    assert digits.decode(joined) == ["32", "01", LONG, LONG]
    assert digits.verify(joined) == ["recovered"] * 4
    firsts = [span.start for span in joined.spans()]
    assert joined.text_index.tolist() == np.repeat(range(4), joined.pieces[firsts]).tolist()
    assert joined.line[firsts].tolist() == [0, 3, 4, 4]
    assert joined.by_ids[firsts].tolist() == [True, False, False, False]
    assert joined.fitting == {key: one for key, one in split.fitting.items() if key != "seed"}


def test_prompts_and_lengths_are_joined(digits, tmp_path):
    fitted = digits.encode(["12", "3"], prompts=["01", [0]], end=False)
    joined = reloaded(ss.Vectors.concatenate([fitted[1], fitted]), tmp_path)
    assert digits.verify(joined) == ["recovered"] * 3
    table = joined.to_dataframe()
    assert table["prompt"].tolist() == [[0], "01", [0]]
    assert table["text_length"].tolist() == [1, 2, 1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fingerprint": "other", "model": "mine"}, r"parts\[1\] was fitted for the model mine"),
        ({"injection": {"kind": "projection", "dim": 60}}, "another injection: kind"),
        ({"beam": 2}, "beam was 1 and is now 2"),
        ({"framing": StoredPrompts(end=False)}, "end was True"),
        ({"framing": StoredPrompts([StoredPrompt("0", (4, 0))])}, "with prompts was False"),
        ({"shared": True}, "is a shared vector"),
        ({"pieces": np.array([2])}, "only some pieces"),
        ({"pieces": np.array([2]), "piece": np.array([1])}, "only some pieces"),
    ],
)
def test_what_cannot_be_joined_is_named(split, change, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.Vectors.concatenate([split, dataclasses.replace(split[0], **change)])


def test_only_a_list_of_vectors_is_joined(split):
    for parts, cause in (([], "at least one"), (split, "a list"), ([split.z], "must be Vectors")):
        with pytest.raises(ss.InputError, match=cause):
            ss.Vectors.concatenate(parts)


def test_a_dataframe_has_a_row_for_each_vector_and_is_a_copy(split):
    table = split.to_dataframe()
    assert len(table.columns) == 11 and [*split[:0].to_dataframe()] == [*table]
    for name in table:
        np.testing.assert_array_equal(np.stack(table[name]), getattr(split, name))
    assert not np.shares_memory(table["z"][0], split.z)
    shared = dataclasses.replace(split, z=split.z[:1], shared=True).to_dataframe()
    np.testing.assert_array_equal(np.stack(shared["z"]), split.z[[0] * len(split)])


def test_a_column_of_vectors_goes_where_an_array_does(digits, split):
    column, texts = split.to_dataframe()["z"][::-1], digits.decode(split.z[::-1])
    assert digits.decode(column) == digits.decode(pa.array(column)) == texts
    assert digits.decode(column[:0]) == []
    assert nearest_neighbours(column, split.z).rows[0, 0] == len(split) - 1
    with pytest.raises(ss.InputError, match="has 2 rows for 3 texts"):
        digits.rows_for(column[:2], 3)
    with pytest.raises(ss.InputError, match="array of numbers"):
        digits.decode(pa.array([[1.0], [1.0, 2.0]]))


def test_without_pandas_the_extra_is_named(split, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(MissingExtraError, match=r"sentspace-jax\[study\]"):
        split.to_dataframe()
