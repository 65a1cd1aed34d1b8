"""The commands' rows as tables."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.helpers import read_rows


def test_score_writes_and_prints_tables_with_the_rows_of_json_lines(run, tmp_path):
    texts = '"Stop', "=1+1", "a,b\rc", "word " * 30
    arguments = "score", *(f"--text={text}" for text in texts), "--output"
    out = run(*arguments, "r.jsonl")[1]
    expected = pd.DataFrame(read_rows(tmp_path / "r.jsonl")).replace("=1+1", "'=1+1")
    for name, delimiter in (("r.csv", ","), ("r.tsv", "\t")):
        assert run(*arguments, name)[:2] == (0, out)
        found = pd.read_csv(name, sep=delimiter)
        pd.testing.assert_frame_equal(found, expected.astype({"line": float}))
    printed = pd.read_csv(io.StringIO(out), sep="\t")
    assert printed["text"].tolist() == ['"Stop', "'=1+1", "a,b\\rc", texts[3]]
    np.testing.assert_allclose(printed["log_prob"], expected["log_prob"], atol=1e-3)


@pytest.mark.parametrize("command", [["decode"], ["generate", "--vectors"]], ids=" ".join)
def test_a_table_without_rows_has_its_header(run, bundled, command):
    vectors = bundled.wrap(np.zeros(bundled.dim), texts="a cat.", max_tokens=12)
    for name, rows in (("one", [0]), ("none", slice(0))):
        vectors[rows].save(name)
        assert run(*command, name, "--max-tokens", 12, "--output", f"{name}.csv")[0] == 0
    one, none = pd.read_csv("one.csv"), pd.read_csv("none.csv")
    assert (len(one), len(none), [*none]) == (1, 0, [*one])
    assert all(isinstance(json.loads(ids), list) for ids in one.get("ids", ()))
