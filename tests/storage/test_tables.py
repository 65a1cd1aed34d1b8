import contextlib
import io
import json
import math

import pandas as pd
import pytest
from hypothesis import example, given, strategies as st

from sentspace_jax.cli.printing import print_table
from sentspace_jax.storage.tables import write_results
from sentspace_jax.text.display import printable

TEXTS = st.text("\"',\t\r\n =+-@#\\a1\x1b\x85\u2028\ufeff猫", max_size=6) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=6
)
AS_TEXT = {"dtype": str, "keep_default_na": False}


def guarded(text):
    return "'" + text if text[:1] in [*"=+-@"] else text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=4), st.integers(1, 2), st.sampled_from(",\t"))
@example([("a\rb", "\r"), (" ", ""), ("", "")], 1, ",")
@example([("", ""), (" ", " "), ("\t", '"')], 2, "\t")
def test_pandas_reads_back_any_texts(folder, rows, width, delimiter):
    path, names = folder / {",": "r.csv", "\t": "r.TSV"}[delimiter], ["a", "b"][:width]
    write_results(path, (dict(zip(names, row, strict=False)) for row in rows), names)
    table = pd.read_csv(path, sep=delimiter, **AS_TEXT)
    assert table.columns.tolist() == names
    assert table.to_numpy().tolist() == [[*map(guarded, row[:width])] for row in rows]


@given(st.lists(TEXTS | st.just("\0"), max_size=4))
@example(['"Stop', "=1+1", 'he said."'])
def test_pandas_reads_back_a_printed_table_of_one_line_a_row(texts):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        print_table(({"text": text, "x": -1.5} for text in texts), text="s", x=".2f")
    lines = out.getvalue().splitlines()
    assert len(lines) == len(texts) + 1 and all(printable(line) == line for line in lines)
    table = pd.read_csv(io.StringIO(out.getvalue()), sep="\t", **AS_TEXT)
    shown = [guarded(printable(text).replace("\t", "\\t")) for text in texts]
    assert table.to_numpy().tolist() == [[text, "-1.50"] for text in shown]


def test_only_texts_are_guarded_and_what_is_missing_is_empty(tmp_path):
    rows = [
        {"text": "-1", "x": -0.1, "n": -1, "ok": True, "prompt": [{"role": "é"}]},
        {"text": "'a\udcff", "x": math.nan, "n": None, "ok": False, "prompt": [1, 2]},
    ]
    write_results(tmp_path / "r.Csv", rows)
    assert (tmp_path / "r.Csv").read_bytes().decode() == (
        'text,x,n,ok,prompt\n\'-1,-0.1,-1,True,"[{""role"": ""é""}]"\n\'a\\udcff,,,False,"[1, 2]"\n'
    )


@pytest.mark.parametrize(
    ("name", "notices"), [("csv", 0), ("r.json", 0), ("r.XLSX", 1), ("r.csv.gz", 1)]
)
def test_any_other_name_gets_json_lines(tmp_path, caplog, name, notices):
    write_results(tmp_path / name, [{"text": "=é"}])
    assert (tmp_path / name).read_text() == json.dumps({"text": "=é"}) + "\n"
    assert len(caplog.records) == notices
