import contextlib
import csv
import io
import json
import math

import pandas as pd
import pytest
from hypothesis import example, given, settings, strategies as st

from sentspace_jax import TextFile, read_sentences
from sentspace_jax.cli.printing import print_table
from sentspace_jax.storage.tables import format_cell, write_results
from sentspace_jax.text.display import printable

TEXTS = st.text("\"',\t\r\n =+-@#\\a1\x1b\x85\u2028\ufeff猫", max_size=6) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=6
)
READ_BACK = TEXTS | st.lists(
    st.sampled_from([*"\"',;|\t\r\n =+-@a.\ufeff", "text", "sentence", "- Yes.", "\r\n"]),
    max_size=5,
).map("".join)
AS_TEXT = {"dtype": str, "keep_default_na": False}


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
    assert table.to_numpy().tolist() == [[*map(format_cell, row[:width])] for row in rows]


@given(st.lists(TEXTS | st.just("\0"), max_size=4))
@example(['"Stop', "=1+1", 'he said."'])
def test_pandas_reads_back_a_printed_table_of_one_line_a_row(texts):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        print_table(({"text": text, "x": -1.5} for text in texts), text="s", x=".2f")
    lines = out.getvalue().splitlines()
    assert len(lines) == len(texts) + 1 and all(printable(line) == line for line in lines)
    table = pd.read_csv(io.StringIO(out.getvalue()), sep="\t", **AS_TEXT)
    shown = [printable(format_cell(text)).replace("\t", "\\t") for text in texts]
    assert table.to_numpy().tolist() == [[text, "-1.50"] for text in shown]


def test_only_texts_are_guarded_and_what_is_missing_is_empty(tmp_path):
    rows = [
        {"text": "-1", "x": -0.1, "n": -1, "ok": True, "prompt": [{"role": "é"}]},
        {"text": "'a\udcff", "x": math.nan, "n": None, "ok": False, "prompt": [1, 2]},
    ]
    write_results(tmp_path / "r.Csv", rows)
    assert (tmp_path / "r.Csv").read_bytes().decode() == (
        '"text","x","n","ok","prompt"\n'
        '\'-1,-0.1,-1,True,"[{""role"": ""é""}]"\n\'a\\udcff,,,False,"[1, 2]"\n'
    )


@given(
    st.lists(st.tuples(READ_BACK, READ_BACK), min_size=1, max_size=4),
    st.sampled_from([["text"], ["text", "original"], ["line", "text", "log_prob"]]),
    st.sampled_from(["r.csv", "r.tsv"]),
)
@example([("- Yes.", ""), ("'- Yes.", ""), ("'=x", ""), ("''@a", "")], ["text"], "r.csv")
@example([("a\r\nb\rc\n", " d"), (" e", "\t=1"), ("f", " g")], ["text", "original"], "r.csv")
@example([("a\tb\nc", "d"), ('"e"', "f")], ["text", "original"], "r.tsv")
@settings(max_examples=150)
def test_our_reader_gives_every_text_back_and_no_cell_is_a_formula(folder, rows, names, name):
    values = [{"text": text, "original": other, "line": -1, "log_prob": -1} for text, other in rows]
    write_results(folder / name, [{key: row[key] for key in names} for row in values])
    texts = [text for text, _ in rows if text.strip()]
    if texts:
        assert read_sentences(folder / name) == texts

    with (folder / name).open(newline="", encoding="utf-8") as file:
        table = list(csv.DictReader(file, delimiter="," if name == "r.csv" else "\t"))
    for cell in (row[key] for row in table for key in names if key in ("text", "original")):
        assert not cell.lstrip().startswith(tuple("=+-@")) and not cell.startswith(("\t", "\r"))


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("id,text\n1,'Tis late.\n", "'Tis late."),
        ("id,text\n1,''\n", "''"),
        ("log_prob,text\r\n1,'-ish' is a suffix.\r\n", "'-ish' is a suffix."),
        ("\ufefflog_prob,text\n1,'=x\n", "'=x"),
        ("log_prob;text\n1;'=x\n", "'=x"),
        ("Export\nlog_prob,text\n1,'=x\n", "'=x"),
        ("log_prob,text\n1,'=x\n2,- Yes.\n", "'=x"),
        ("text,label\n'-ish is a suffix.,a\n", "'-ish is a suffix."),
        ("text\n'-ish is a suffix.\n", "'-ish is a suffix."),
        ('"text","label"\n"\'-ish is a suffix.","a"\n', "'-ish is a suffix."),
    ],
)
def test_a_table_that_we_cannot_have_written_keeps_its_apostrophes(folder, content, text):
    (folder / "theirs.csv").write_bytes(content.encode())
    assert read_sentences(folder / "theirs.csv")[0] == text


@pytest.mark.parametrize(
    ("header", "column"),
    [
        ("text,original,decoded,recovered", "text"),
        ("decoded,log_prob,finished", "decoded"),
        ("text,prompt,ids,log_prob", "text"),
        ("share,text", "text"),
        ("text,steered,recovered,line", "steered"),
        ("query,line,neighbour", "neighbour"),
        ("sentence_good,sentence_bad,good_log_prob,bad_log_prob", "sentence_bad"),
        ("source,translation,line", "translation"),
    ],
)
def test_the_results_of_a_command_are_known_by_their_header(folder, header, column):
    write_results(folder / "r.csv", [dict.fromkeys(header.split(","), "- Yes.")])
    assert (folder / "r.csv").read_text().startswith(f"{header}\n'- Yes.")
    assert read_sentences(TextFile(folder / "r.csv", column=column)) == ["- Yes."]


@pytest.mark.parametrize("name", ["csv", "r.jsonl", "r.NDJSON"])
def test_json_lines_keep_every_text_as_it_is(tmp_path, name):
    write_results(tmp_path / name, [{"text": "=é"}, {"text": "b"}])
    assert (tmp_path / name).read_text() == '{"text": "=\\u00e9"}\n{"text": "b"}\n'


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_json_file_holds_one_array(tmp_path, count):
    write_results(tmp_path / "r.JSON", ({"text": "=é", "x": math.nan} for _ in range(count)))
    assert json.loads((tmp_path / "r.JSON").read_text()) == [{"text": "=é", "x": None}] * count
