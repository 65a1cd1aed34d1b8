"""Columns of other libraries, in place of a list of texts."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis import agreement, capacity, neurons, paraphrases
from sentspace_jax.text.sentences import as_texts
from tests.helpers import digit_model

TEXTS = ["01", "2"]
SERIES = pd.Series(TEXTS, index=[7, 0])


class Column:
    """As that of `datasets`, which is too heavy to install for this."""

    column_name = "text"

    def __init__(self, values):
        self.values = values

    def __iter__(self):
        return iter(self.values)


@pytest.mark.parametrize(
    "texts",
    [
        *(SERIES.astype(dtype) for dtype in (object, str, "string", "category")),
        pd.Series(TEXTS, index=["columns", "column_names"]),
        pd.Index(TEXTS),
        *(np.array(TEXTS, dtype) for dtype in (str, object, np.dtypes.StringDType())),
        Column(np.array(TEXTS)),
        pa.chunked_array([TEXTS[:1], TEXTS[1:]]),
    ],
)
def test_a_column_gives_plain_strings_in_order(texts):
    found = as_texts(texts)
    assert found == TEXTS and {*map(type, found)} == {str}


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"text": TEXTS}),
        {"text": SERIES},
        pa.table({"label": [0, 1], "text": TEXTS}),
        np.rec.fromarrays([TEXTS], names="text"),
    ],
)
def test_a_whole_table_is_refused_with_the_way_out(table):
    with pytest.raises(ss.InputError, match=r'give one column of it, as in \["text"\]'):
        as_texts(table)


def test_a_dict_is_no_list_of_texts():
    with pytest.raises(ss.InputError, match="must be a list, not a dict"):
        as_texts({"text": "The cat sat."})


@pytest.mark.parametrize("missing", [None, np.nan, np.float32("nan"), pd.NA])
def test_a_missing_value_is_named(missing):
    with pytest.raises(ss.InputError, match=r"texts\[1\] is missing"):
        as_texts(pd.Series(["01", missing], dtype=object))


def test_a_column_of_numbers_is_no_list_of_token_ids():
    assert as_texts(np.array([0, 1])) == as_texts(pd.Series([np.array([0, 1])])) == [[0, 1]]
    for column in pd.Series([0, 1]), pa.chunked_array([[0, 1]]), Column([0, 1]):
        with pytest.raises(ss.InputError, match=r"texts\[0\] must be a string"):
            as_texts(column)


def test_the_analyses_take_a_series_and_refuse_a_table(tmp_path, monkeypatch):
    space, states = ss.load(digit_model()), np.eye(2)
    measured = {"measures": {"tokens": 1, "whole": True, "bits": 1.0, "bits_per_number": 1.0}}
    monkeypatch.setattr(capacity, "_timed_run", lambda *_, **__: measured)
    methods = list(capacity.METHODS.values())[:1]
    for call in (
        lambda texts: capacity.run_capacity([space], methods, texts, tmp_path, budget=1.0),
        lambda texts: neurons.varied_first(space, texts, "position"),
        lambda texts: [
            label.get_text() for label in paraphrases.plot_states(states, texts).axes[0].texts
        ],
    ):
        assert call(SERIES) == call(TEXTS)
        with pytest.raises(ss.InputError, match="whole table"):
            call(SERIES.to_frame())
    with pytest.raises(ss.InputError, match=r"pairs\[0\].bad is missing"):
        agreement.judge_pairs(space, [agreement.MinimalPair("0", np.nan, "set", 1)])
