import datetime
import gzip
import io
import json
import sys
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sentspace_jax import InputError, read_sentences
from sentspace_jax.corpus.documents import read_documents
from sentspace_jax.errors import MissingExtraError
from sentspace_jax.text.reading import iter_sentences, limits
from sentspace_jax.text.reading.minimal_pairs import read_pairs

ITEMS = [
    {"translation": {"de": "Tee.", "en": "Tea."}, "turns": [{"content": "Hi."}], "a.b": "Dot."},
    {"translation": {"de": "Nein.", "en": "No."}, "turns": [{"content": "Bye."}], "a.b": "Dash."},
]

WRAPPED = '{"version": 1, "data": [{"text": "Tea."}, {"text": "No."}]}'


def parquet(table, **options):
    stream = io.BytesIO()
    pq.write_table(pa.table(table), stream, **options)
    return stream.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def archive(parts):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return stream.getvalue()


def with_sheet(old, new):
    with zipfile.ZipFile(io.BytesIO(workbook(data=[["text"], ["Tea."]]))) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    name = "xl/worksheets/sheet1.xml"
    assert old in parts[name]
    return archive(parts | {name: parts[name].replace(old, new)})


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ITEMS, indent=1),
        "\n".join(map(json.dumps, ITEMS)),
        parquet(pa.Table.from_pylist(ITEMS)),
    ],
    ids=["array", "lines", "parquet"],
)
def test_a_path_reaches_nested_keys(saved, content):
    assert list(iter_sentences(saved(content, column="Translation.EN"))) == [
        (1, "Tea."),
        (2, "No."),
    ]
    assert read_sentences(saved(content, column="turns.0.content")) == ["Hi.", "Bye."]
    assert read_sentences(saved(content, column="a.b")) == ["Dot.", "Dash."]
    for column in None, "translation":
        with pytest.raises(InputError, match=r"'translation.de', 'translation.en'.*--column"):
            read_sentences(saved(content, column=column))


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.json", WRAPPED, None),
        ("a", WRAPPED, None),
        ("a.json", WRAPPED.replace("[", "[\n"), "text"),
        ("a.json", WRAPPED, "data.*.text"),
        ("a.json", '{"text": {"0": "Tea.", "1": "No."}}', "text.*"),
        ("a.json", '{"a": [{"b": ["Tea."]}, {"b": []}, {"B": ["No."]}]}', "a.*.b.*"),
        ("a.jsonl", '{"a": [{"text": "Tea."}]}\n{"a": [{"text": "No."}]}', "a.*.text"),
        ("a.json", '{"text": "Tea."}\n{"text": "No."}', None),
        ("a", parquet({"a": [["Tea.", "No."]], "b": [1]}), "a.*"),
        ("a.json", '{"sentences": ["Tea.", "No."]}', "sentences.*"),
        ("a.json", '{"a": {"text": "Tea."}, "b": {"text": "No."}}', "*.text"),
    ],
    ids=range(11),
)
def test_every_nested_row_is_read(saved, name, content, column):
    assert read_sentences(saved(content, name, column=column)) == ["Tea.", "No."]


def test_columns_with_a_star_take_the_same_items(saved):
    file = saved('{"yes": ["A b.", "C d."], "no": ["B a.", "D c."]}', "a.json")
    pairs = read_pairs(file, good_column="yes.*", bad_column="no.*")
    assert [pair[:2] for pair in pairs] == [("A b.", "B a."), ("C d.", "D c.")]


def test_one_turn_of_a_single_conversation_can_be_chosen(saved):
    turns = [{"role": "user", "content": "Tea?"}, {"role": "assistant", "content": "No."}]
    file = saved(json.dumps({"messages": turns}), "a.json", column="messages.1.content")
    assert read_sentences(file) == ["No."]


def test_minified_json_may_be_longer_than_a_line(saved):
    content = json.dumps({"data": [{"text": "word " * 100}] * 2500})
    assert len(read_sentences(saved(content))) == 2500


def test_a_parquet_column_is_the_only_one_or_has_a_number(saved):
    assert read_sentences(saved(gzip.compress(parquet({"0": ["Tea.", None]})))) == ["Tea."]
    assert read_sentences(saved(parquet({"a": [1], "b": ["Tea."]}), column=2)) == ["Tea."]


def test_wikitext_is_known_in_parquet_too(saved):
    rows = ["", " = Tea = \n", "", " It is hot . \n", " = = Use = = \n", " Drink it . \n"]
    [found] = read_documents(saved(parquet({"text": rows})))
    assert found.paragraphs == ["It is hot .", "Drink it ."]


def test_without_pyarrow_the_extra_is_named(saved, monkeypatch):
    file = saved(parquet({"text": ["Tea."]}))
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(MissingExtraError, match=r"sentspace-jax\[parquet\]"):
        read_sentences(file)


def test_a_workbook_is_read_from_the_sheet_that_names_the_column(saved, caplog):
    day = datetime.date(2010, 11, 5)
    rows = [["Export"], [], [None, "date", "Text"], [None, day, "a_x000D_\nb"], [], [None, day, 12]]
    content = workbook(notes=[["Read me."]], data=rows)
    assert list(iter_sentences(saved(content))) == [(4, "a\r\nb"), (6, "12")]
    assert "the sheet 'data' is read; --sheet takes 'notes', 'data'" in caplog.text
    assert read_sentences(saved(content, sheet="notes")) == ["Read me."]
    assert [one.date for one in read_documents(saved(content))] == [day, day]
    assert read_sentences(saved(with_sheet(b'ref="A1:A2"', b'ref="A1:A1"'))) == ["Tea."]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('[{"text": "a"},\n]', {}, r"not valid JSON \(.*line \d|column"),
        ("[" * 100_000, {"format": "json"}, "nested too deeply"),
        ('{"text": "a"}\n' + '{"a":' * 100_000, {}, "line 2: .*nested too deeply"),
        ('{"text": {"0": "a"}}', {}, "no key 'text' among 'text.\\*'"),
        (parquet({"text": [b"a"]}), {}, "must be a string"),
        (parquet({"text": ["a"]})[:-9], {}, "is damaged"),
        (workbook(a=[["text"], ["=A1"]]), {}, "line 2: '=A1' is a formula"),
        (workbook(a=[["text"], ["#N/A"]]), {}, "'#N/A' is a formula or an error"),
        (workbook(a=[["text"], ["Tea."]], b=[["text"], ["No."]]), {}, "'a', 'b': choose.*--sheet"),
        (workbook(a=[["Tea."]], b=[["No."]], c=[]), {}, "'a', 'b': choose one with --sheet"),
        (workbook(a=[["How was it?"], ["Fine."]]), {}, "may have a header"),
        (WRAPPED, {"column": "data.0.text"}, r"2 rows nested under 'data'.*'data\.\*\.text'"),
        ('{"text": {"0": "a", "1": "b"}}', {"column": "text.0"}, "2 rows nested under 'text'"),
        ('{"a": [{"text": "x"}], "b": [{"text": "y"}]}', {}, "nested under 'a', 'b'"),
        ('{"a": [{"text": "x"}], "b": {"c": [{"text": "y"}]}}', {}, "nested under 'a', 'b'"),
        (f'{{"a": [{WRAPPED}]}}', {"column": "a.0.data.0.text"}, "2 rows nested under 'a.0.data'"),
        ('{"text": "Title", "data": [{"text": "x"}]}', {}, "nested under 'data'"),
        ('{"text": "Title", "a": {"b": [{"text": "x"}]}}', {}, r"as in 'a\.b\.\*\.text'"),
        ('{"text": "Title", "examples": ["Tea.", "No."]}', {}, r"as in 'examples\.\*'"),
        ('{"sentences": ["Tea.", "No."]}', {}, r"give --column 'sentences\.\*'"),
        ('{"a": {"text": "x"}, "b": {"text": "y"}}', {"column": "a.text"}, r"2 rows.*'\*\.text'"),
        ('{"0": {"text": "x"}, "1": {"text": "y"}}', {"column": "0.text"}, r"2 rows.*'\*\.text'"),
        (WRAPPED, {"column": "data.0.text", "format": "jsonl"}, "2 rows nested under 'data'"),
        (f"[{WRAPPED}]", {"column": "data.0.text"}, "2 rows nested under 'data'"),
        (WRAPPED.replace('{"text', '{"from": "Ann", "text'), {"column": "data.0.text"}, "2 rows"),
        ('{"data": [{"text": "x"}, {"body": "y"}]}', {}, "line 2: no key 'text'"),
        ('{"a": [{"text": "x"}, {}]}', {"column": "a.*.text"}, "no key 'a.*.text'"),
        (workbook(a=[["text"]]), {"sheet": "b"}, "no sheet 'b': --sheet takes 'a'"),
        (workbook(a=[["id", "review"], [1, "Tea."]]), {}, "'id', 'review'.*--column"),
        (workbook(a=[["text"]])[:-99], {}, "is damaged"),
        (archive({"word/document.xml": ""}), {}, "ZIP archive but no .xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_bad_one_is_refused_with_the_cause(saved, content, options, cause):
    with pytest.raises(InputError, match=cause):
        read_sentences(saved(content, **options))


@pytest.mark.parametrize(
    "make",
    [
        lambda: gzip.compress(b"A line.\n" * 200_000),
        lambda: with_sheet(b"<sheetData>", b"<sheetData>" + b" " * 2_000_000),
        lambda: with_sheet(b'<row r="2"', b'<row r="2000000000"'),
        lambda: parquet({"text": ["word " * 400_000]}, compression="zstd"),
        lambda: parquet({"text": ["word " * 200] * 2000}),
        lambda: parquet({"text": [[0] * 2_000_000]}),
    ],
    ids=["gzip", "workbook", "far row", "page", "dictionary", "list"],
)
def test_a_small_file_that_unpacks_to_much_is_refused(saved, monkeypatch, make):
    monkeypatch.setattr(limits, "MAX_UNPACKED_MIB", 1)
    with pytest.raises(InputError, match="unpacks to over 1 MiB and 100 times its size"):
        list(iter_sentences(saved(make()), held=False))


@pytest.mark.parametrize("content", ["Tea.\n" * 4, parquet({"text": ["Tea."] * 4})], ids=range(2))
def test_only_a_file_that_is_held_has_a_limit_of_rows(saved, monkeypatch, content):
    monkeypatch.setattr(limits, "MAX_HELD_ROWS", 3)
    assert len(list(iter_sentences(saved(content), held=False))) == 4
    with pytest.raises(InputError, match="3 rows, too much to hold"):
        read_sentences(saved(content))
    with pytest.raises(InputError, match="3 parts: save it as JSON Lines"):
        read_sentences(saved('["a", "b", "c", "d"]'))


def test_a_workbook_names_its_extra_but_another_archive_does_not(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(MissingExtraError, match=r"sentspace-jax\[xlsx\]"):
        read_sentences(saved(archive({"xl/workbook.xml": ""})))
    with pytest.raises(InputError, match="is a ZIP archive but no"):
        read_sentences(saved(archive({"word/document.xml": ""})))
