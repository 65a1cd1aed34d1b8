import csv
import gzip
import io
import json
import re

import pandas as pd
import pytest
from hypothesis import example, given, settings, strategies as st

from sentspace_jax import InputError, read_sentences
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.reading.minimal_pairs import read_pairs
from sentspace_jax.text.reading.pairs import read_parallel

cell_text = st.text('ab "\n\t,;|é猫\u2028', min_size=1).filter(str.strip)


@given(
    st.lists(cell_text, min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "Export\n", 'The "best" ones, sorted;;\n\n', "sep=;\n"]),
    st.permutations(["id", " Review", "score"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
@settings(max_examples=300)
def test_any_saved_table_gives_its_cells(
    saved, texts, delimiter, quoting, end, title, header, encoding
):
    stream, lines = io.StringIO(), []
    stream.write(title)
    writer = csv.DictWriter(
        stream, header, delimiter=delimiter, quoting=quoting, lineterminator="\n"
    )
    writer.writeheader()
    for text in texts:
        lines.append(stream.getvalue().count("\n") + 1)
        writer.writerow({"id": len(lines), " Review": text, "score": 0.5})
    content = gzip.compress(stream.getvalue().replace("\n", end).encode(encoding))
    try:
        found = list(iter_sentences(saved(content, "any.csv.gz", column="REVIEW")))
    except InputError as error:
        assert delimiter == "\t" and "--quoting" in str(error)
        found = list(iter_sentences(saved(content, "any.csv.gz", column="REVIEW", quoting=True)))
    assert found == list(zip(lines, texts, strict=True))


@given(st.lists(cell_text, min_size=1), st.booleans(), st.sampled_from(["any.jsonl", "any"]))
def test_any_json_lines_give_their_strings(saved, texts, escaped, name):
    rows = [json.dumps({"id": 1, "Text": text}, ensure_ascii=escaped) for text in texts]
    assert list(iter_sentences(saved("\r\n".join(rows), name))) == list(enumerate(texts, 1))


@pytest.mark.parametrize(
    ("name", "content", "options", "expected"),
    [
        ("a.CSV", 'id, Sentence\n1, Tea.\n\n,\n2, "Yes, now."', {}, {2: "Tea.", 5: "Yes, now."}),
        ("a.csv", "text\nYes, now.\nNo, text, never.", {}, {2: "Yes, now.", 3: "No, text, never."}),
        ("a.csv", 'Tea.\n"Yes, now."', {"header": False}, {1: "Tea.", 2: "Yes, now."}),
        (
            "a.csv",
            'Tea, now.\n"Yes," I said.\nNo.',
            {"header": False},
            {1: "Tea, now.", 2: '"Yes," I said.', 3: "No."},
        ),
        ("a.csv", "Sentences,\nid,text\n1,Tea.\n2,No.", {}, {3: "Tea.", 4: "No."}),
        ("a.csv", "Sentences\n\nid,text\n1,Tea.", {}, {4: "Tea."}),
        ("a.csv", "id,text\n1,Tea.\nid,text\n2,No.,,", {}, {2: "Tea.", 4: "No."}),
        ("a.csv", "1,Tea.\n2,No.", {"column": "2"}, {1: "Tea.", 2: "No."}),
        ("a.csv", "text,text\nTea.,No.", {"column": 2}, {2: "No."}),
        ("a.csv", "id~text\n1~a,b", {"delimiter": "~"}, {2: "a,b"}),
        ("a.tsv", 'id\ttext\n1\t"Yes," I said.\n2\t"No."', {}, {2: '"Yes," I said.', 3: '"No."'}),
        ("a.tsv", 'id\ttext\n1\t"No."', {"quoting": False}, {2: '"No."'}),
        ("a.txt", "id\ttext\n1\tTea.", {}, {2: "Tea."}),
        ("a.txt", "text\nWell, text\n{}", {}, {1: "text", 2: "Well, text", 3: "{}"}),
        ("a.csv", "id,text\n1,Tea.", {"format": "text"}, {1: "id,text", 2: "1,Tea."}),
        ("a.csv", ",text\n0,Tea.\n1,No.", {}, {2: "Tea.", 3: "No."}),
        ("a.csv", "Exported,2024-01-01\nid,text\n1,Tea.", {}, {3: "Tea."}),
        ("a.csv", "My export\nfrom May\ntext\nTea.", {"column": "text"}, {4: "Tea."}),
        ("a.csv", "My export\n\ntext\nTea.", {}, {4: "Tea."}),
        ("a.csv", "# Exported: today\ntext\nTea.", {}, {3: "Tea."}),
        ("a.csv", "Sentences\ntext\nTea.", {}, {3: "Tea."}),
        ("a.csv", "sep=;\ntext\nTea.", {}, {3: "Tea."}),
        ("a.csv", "Log;;\n;;\nDay;Note;Boats\n1;Tea.;4", {"column": 2}, {4: "Tea."}),
        ("a.csv", "A note.\n" * 98 + "id,text\n1,Tea.", {}, {100: "Tea."}),
        ("a.csv", "id,text\n1,Tea.\n\ufeffid,text\n2,No.", {}, {2: "Tea.", 4: "No."}),
        ("a.csv", "in,text\nup,down\nin,text", {"header": True}, {2: "down", 3: "text"}),
        ("a.csv", "good,n/a\nbad,2", {"column": 1, "header": False}, {1: "good", 2: "bad"}),
        ("a.tsv", "Hund.\tDog.\nNein.\tNo.", {"column": 2, "header": False}, {1: "Dog.", 2: "No."}),
        ("a.txt", "No.\tsentence\r\n1\tTea.\r\n", {}, {2: "Tea."}),
        ("a.txt", "sentence\tMean rating (1 to 7)\r\nTea.\t3", {}, {2: "Tea."}),
        ("a.txt", "id,text,source of the sentence\n1,Tea.,a", {}, {2: "Tea."}),
        ("a.txt", "My title\nid\ttext\n1\tTea.", {}, {3: "Tea."}),
        ("a.csv", "text,0,1,2\nTea.,0.1,0.2,0.3", {}, {2: "Tea."}),
        ("a.csv", "id,text,3\n1,tea,4", {}, {2: "tea"}),
        ("a.csv", "Stimuli,,\n,,\ntext,1,2\nTea.,3,4", {}, {4: "Tea."}),
        ("a.csv", "Table 1. Stimuli.\n\nsentence\nTea.", {}, {4: "Tea."}),
        ("a.csv", "Sentences for the study\ntext\nTea.", {}, {3: "Tea."}),
        ("a.csv", "Study 1\nSpring\n\nsentence\nTea.", {}, {5: "Tea."}),
        ("a.csv", "Log,\nKind,Item\na,Tea.", {"column": 2, "header": True}, {3: "Tea."}),
        ("a.csv", "text,kind\ntext,noun\ncat,noun", {}, {2: "text", 3: "cat"}),
        ("a.csv", "Yes, I do.\nNo, never.", {"header": False}, {1: "Yes, I do.", 2: "No, never."}),
        ("a.csv", "Well, why?\nNo, never.", {"header": True, "column": 1}, {2: "No, never."}),
        ("a.csv", "a, Tea.\nb, No.", {"header": False, "column": 2}, {1: "Tea.", 2: "No."}),
        ("a.csv", "My words\ntext,kind\ntea,drink", {}, {3: "tea"}),
        (
            "a.tsv",
            "pos\tfine\nneg\tdull\npos\tfun",
            {"column": 2},
            {1: "fine", 2: "dull", 3: "fun"},
        ),
        ("a.tsv", "id,text\n1,Tea.", {}, {2: "Tea."}),
        ("a.tsv", 'id\ttext\r\n1\t"Yes, now."\r\n2\tNo.', {}, {2: "Yes, now.", 3: "No."}),
        ("a.tsv", '"id"\t"text"\n1\t"No."', {}, {2: "No."}),
        ("a.csv", 'text\n"No."\nA 6" nail', {}, {2: '"No."', 3: 'A 6" nail'}),
        ("a.txt", "Log\t\n\t\nid\ttext\n1\tTea.", {}, {4: "Tea."}),
        ("a.csv", "Sentences\n\ntext\nTea.", {}, {4: "Tea."}),
        ("a.csv", "Format,Text\n\nid,text\n1,Tea.\nID,Text\n2", {}, {4: "Tea."}),
        ("a.csv", "text\nIt is 1,200.\nOr 3,000.", {}, {2: "It is 1,200.", 3: "Or 3,000."}),
        ("a.csv", "Tea.\nNo.\nText", {"header": False}, {1: "Tea.", 2: "No.", 3: "Text"}),
        ("a.csv", "id,2024\n1,Tea.", {"column": "2024"}, {2: "Tea."}),
        ("a.tsv", "g\t\tTea.\ng\t*\tNo.", {"column": 3}, {1: "Tea.", 2: "No."}),
        ("a.csv", "Title\nid,text\n1,Tea.\n2,No.,", {}, {3: "Tea.", 4: "No."}),
        ("a.csv", "0\nTea.\nNo.", {}, {2: "Tea.", 3: "No."}),
        ("a.csv", ",0\n0,Tea.", {"column": "0"}, {2: "Tea."}),
        ("a.csv", "0,1\nTea.,No.", {"column": 2}, {2: "No."}),
        ("a.csv", "id,review\n1,Tea.", {"column": 2}, {2: "Tea."}),
        ("a.csv", "Review\nTea.", {"header": True}, {2: "Tea."}),
        ("a.csv", "Hello\ntext\nTea.", {"header": False}, {1: "Hello", 2: "text", 3: "Tea."}),
        ("a.csv", "text\nText\nTea.", {}, {2: "Text", 3: "Tea."}),
        ("a.csv", "text,note\nYes, now.", {"quoting": True}, {2: "Yes"}),
        ("a.csv", 'id,text\r1,"a\nb"\r2,c\r', {}, {2: "a\nb", 4: "c"}),
        ("a.csv", 'id,text\r1,"a\nb\nc\nd"\r', {}, {2: "a\nb\nc\nd"}),
        ("a.csv", 'text,original\n" a dog"," a dog"', {}, {2: " a dog"}),
        ("a.csv", 'text\n"Yes, now."\nNo.', {}, {2: "Yes, now.", 3: "No."}),
        (
            "a.csv",
            'n\t1\t"Tea\tx\nn\t2\tNo.\ty\tz\nn\t3\tA 6"\tx',
            {"column": 3, "delimiter": "\t", "quoting": False, "header": False},
            {1: '"Tea', 2: "No.", 3: 'A 6"'},
        ),
        ("a.jsonl", '"Tea."\n\n{"text": null}\n{"text": "No."}', {}, {1: "Tea.", 4: "No."}),
    ],
)
def test_layouts_that_people_save(saved, name, content, options, expected):
    assert dict(iter_sentences(saved(content, name, **options))) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "id,review\n1,Tea.\n2,text", {}, "line 1 has 'id', 'review'.*--column"),
        ("a.csv", "Sentences\nid;review\n1;Tea.", {}, "line 2 has 'id', 'review'.*--column"),
        ("a.csv", "id,text\n1,Tea.", {"column": "body"}, "no column 'body'.*'id', 'text'"),
        ("a.csv", "1,Tea.", {"column": 3}, "no column '3'"),
        ("a.csv", "text,sentence\na,b", {}, "both 'text'.*'sentence'.*--column"),
        ("a.csv", "id,text\n1,Tea.\n2,Yes, now.", {}, "line 3: expected 2 columns and found 3"),
        ("a.csv", 'id,text\n1,"Tea.\n2,No.', {}, "line 2: a quoted cell.*--no-quoting"),
        ("a.tsv", 'id\ttext\n1\t"I came.\n2\tI saw."', {}, "--quoting if they enclose"),
        ("a.csv", 'text\nA 6" nail\n"Two\nlines"', {}, "--quoting if they enclose"),
        ("a.csv", 'text\n"Yes, now."\nA 6" nail', {}, "--quoting if they enclose"),
        ("a.csv", "id,text,label\n1,Yes, now.", {}, "line 2: ' now.' seems cut off"),
        ("a.csv", "hello\nworld\nsentence\nfoo", {}, "may have a header.*above line 3"),
        ("a.csv", "hello\nworld\n\nsentence\nfoo", {}, "may have a header"),
        ("a.csv", "Tea.\ntext\nNo.", {}, "may have a header"),
        ("a.csv", "Study 1\nSpring\nsentence\nTea.", {}, "line 3 is .*--column 'sentence'"),
        ("a.csv", "Tea.,\nNo.,\nsentence,noun\nYes.,word", {}, "no column 'text'"),
        ("a.csv", "hello,\nsentence,noun\nfoo,noun", {}, "no column 'text'"),
        ("a.csv", "sentence,noun\nhello,noun", {}, "may have a header"),
        ("a.csv", "text,Call me.\nvoice,Tea.", {}, "may have a header"),
        ("a.csv", "text,Call me.\nvoice,Tea.", {"column": 2}, "may have a header"),
        ("a.csv", "Log,\nKind,Item\na,Tea.", {"column": 2}, "may have a header .line 2"),
        ("a.csv", "cat\ndog\ntext,message\nbird,animal\nfish,animal", {}, "may have a header"),
        ("a.csv", "Tea.\nNo.\nsentence,word\na,b\nc,d", {}, "may have a header"),
        ("a.csv", "1a,Hello\n2,Tea.\n3,No.", {"column": 2}, "may have a header"),
        ("a.csv", "unrated,Nice food\n4,Tea.\n5,No.", {"column": 2}, "may have a header"),
        ("a.csv", "Say what.,Say why.\nTea.,It was hot.", {"column": 1}, "may have a header"),
        ("a.csv", "Comments,1,2\nTea.,4,3\nNo.,5,1", {"column": 1}, "may have a header"),
        ("a.csv", "answer,comment\nanswer,Tea.\nskip,No.", {"column": 2}, "may have a header"),
        ("a.csv", "Words,\n,\ntext,1\ntea,3", {}, "line 1 has 'Words'.*--column 'text'"),
        ("a.csv", "a,hello\nb,text\nc,foo", {}, "no column 'text'"),
        ("a.csv", "1,text\n2,hello", {}, "may have a header"),
        ("a.csv", "text,type\nTea.,review\nNo.,x", {"column": "review"}, "no column 'review'"),
        ("a.csv", "How was it?\nGreat food.\nAwful.", {}, "--header if.*--no-header if"),
        ("a.csv", "Describe your visit.\nGreat food.", {}, "--header if.*--no-header if"),
        ("a.csv", "How was it?,Say why.\nFine.,It was hot.", {"column": 1}, "may have a header"),
        ("a.csv", "Rating,How was it?\n5,Fine.", {"column": 2}, "may have a header"),
        ("a.csv", "good,n/a\nIt was bad.,2", {"column": 1}, "may have a header"),
        ("a.csv", "review,2024\nTea.,5", {"column": 1}, "may have a header"),
        ("a.csv", "in,text\nup,down\nin,text", {}, "line 3: this row repeats the header"),
        ("a.csv", "A note.\n" * 100 + "id,text\n1,Tea.", {}, "must begin within 100 rows"),
        ("a.csv", "A note.\n" * 100 + "id,text\n1,Tea.", {"column": "text"}, "no column 'text'"),
        ("a.csv", "id,text\n1,Tea and\nmore tea.\n2,No.", {}, "line 3: .*holds a line break"),
        ("a", "n\t1\tTea.\nn\t2\tNo\tnow.", {"column": 3}, "line 2: .*--delimiter tab"),
        ("a.tsv", 'id\ttext\n1\t"No."', {}, "--quoting if they enclose"),
        ("a.csv", "Review\nTea.", {}, "may have a header.*'Review'.*--no-header"),
        ("a.csv", "review\ngood\nIt rained.", {}, "may have a header"),
        ("a.csv", "Source text\nTea.", {}, "may have a header"),
        ("a.tsv", "en\tde\nTea.\tTee.", {"column": 1}, "may have a header"),
        ("a.tsv", "1\tTea.\n2\tNo\tnow.", {"column": 2}, "line 2: expected 2 columns"),
        ("a.tsv", "id\ttext\n1\tTea,\rnow.\n2\tNo.\n", {}, "line 2: a CR"),
        ("a.csv", "\n" * 100 + "id,text\n1,Tea.", {}, "100 blank rows"),
        ("a.csv", "id,text\n", {}, "holds no sentence"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', {}, "line 2: no key 'text'.*--column"),
        ("a.jsonl", '{"text": ["a"]}', {}, "line 1: the text must be a string"),
    ],
)
def test_a_doubtful_file_gets_its_cause_and_its_flag(saved, name, content, options, message):
    with pytest.raises(InputError, match=message):
        list(iter_sentences(saved(content, name, **options)))


@pytest.mark.parametrize(
    ("name", "content", "notice"),
    [
        ("a.csv", "id,text\n1,\n2,Tea.\n3,", "2 blank texts, the first on line 2"),
        ("a.csv", "0\nTea.", "line 1 is read as a header"),
        ("a", "1\tTea.\n2\tNo.", "whole lines, with their tabs; --column"),
        ("a", "Tea.\\nNo.", r"each \n is read as two characters"),
        ("a.csv", "Title\nid,text\n1,Tea.", "begins on line 2"),
        ("a", "id,text\n1,Tea.", "--format text reads whole lines"),
    ],
)
def test_a_choice_gets_a_notice(saved, caplog, name, content, notice):
    list(iter_sentences(saved(content, name)))
    assert notice in caplog.text


def test_questions_above_minimal_pairs_may_be_their_header(saved):
    file = saved("Which is right?,Which is wrong?\nDogs bark.,Dogs barks.", "a.csv")
    with pytest.raises(InputError, match=r"may have a header.*--no-header"):
        read_pairs(file)


def test_quotation_marks_are_judged_where_they_begin(saved):
    rows = "".join(f"{number}\t{'Some tea. ' * 100}\n" for number in range(1100))
    file = saved(f'id\ttext\n{rows}0\t"No."\n0\tA 6" nail', "a.tsv")
    assert read_sentences(file)[-2:] == ['"No."', 'A 6" nail']


def test_a_long_cell_is_read_without_a_change_to_the_limit_of_csv(saved):
    text = "word " * 100_000
    before = csv.field_size_limit(1000)
    try:
        files = [saved(f"id,text\n1,{text}\n2,{text}", name) for name in ("a.csv", "b.csv")]
        finished, abandoned = map(iter_sentences, files)
        for reader in finished, abandoned, finished:
            assert next(reader).text == text and csv.field_size_limit() == 1000
        assert not list(finished) and csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(before)


def test_parallel_tables_with_the_same_ids_are_paired_by_them(saved):
    left = saved("id,text\n1,Hund.\n2,Katze.", "left.csv")
    right = saved('{"id": 2, "text": "Cat."}\n{"id": 1, "text": "Dog."}', "right.jsonl")
    assert read_parallel(left, right) == [((2, "Hund."), (2, "Dog.")), ((3, "Katze."), (1, "Cat."))]


def test_parallel_tables_pair_rows_rather_than_lines(saved):
    left = saved('id,text\n1,"a\nb"\n2,\n3,c', "left.csv")
    assert read_parallel(left, saved("A\nB\nC\n\n", "right.txt")) == [
        ((2, "a\nb"), (1, "A")),
        ((5, "c"), (3, "C")),
    ]


@pytest.mark.parametrize("blank", ["", '""'])
def test_a_blank_cell_of_a_single_column_keeps_its_place(saved, blank):
    left = saved(f"text\na\n{blank}\nc\nd\n\n", "left.csv")
    right = saved("id,text\n1,A\n2,B\n\n,\n4,D\n,\n,", "right.csv")
    assert [(one.text, other.text) for one, other in read_parallel(left, right)] == [
        ("a", "A"),
        ("d", "D"),
    ]


def test_leading_blank_cells_without_a_header_keep_their_places(saved):
    sides = [saved("A.,\nB.,b.\n,c.", "both.csv", column=place, header=False) for place in (1, 2)]
    assert read_parallel(*sides) == [((2, "B."), (2, "b."))]
    contents = {"left.csv": "\nB.\nC.", "right.csv": 'a.\nb.\n""'}
    sides = [saved(content, name, header=False) for name, content in contents.items()]
    assert read_parallel(*sides) == [((2, "B."), (2, "b."))]


@given(
    st.lists(
        st.text("ab1 \"'\n\r\t,;|=é猫.", min_size=1).filter(str.strip), min_size=1, max_size=6
    ),
    st.sampled_from(["a.csv", "a.tsv", "a.csv.gz", "a.json", "a.jsonl", "a.parquet", "a.xlsx"]),
    st.booleans(),
    st.permutations(["text", "id", "label"]),
    st.integers(0, 2),
)
@example([";=;=", "1;;"], "a.csv", False, ["text"], 0)
@settings(max_examples=300)
def test_whatever_pandas_writes_is_read_back_or_refused(saved, texts, name, index, order, others):
    frame = pd.DataFrame({"text": texts, "id": range(len(texts)), "label": "pos"})
    frame = frame[[one for one in order if one in ["text", "id", "label"][: others + 1]]]
    path = saved("", name).path
    if ".json" in name:
        frame.to_json(path, orient="records", lines=name == "a.jsonl", force_ascii=index)
    elif name in ("a.parquet", "a.xlsx"):
        (frame.to_parquet if name == "a.parquet" else frame.to_excel)(path, index=index)
    else:  # with another ending, Python 3.11 leaves a CR unquoted
        frame.to_csv(path, index=index, sep="\t" if "tsv" in name else ",", lineterminator="\r\n")
    try:
        found = read_sentences(path)
    except InputError as error:
        formula = name == "a.xlsx" and any(text.startswith("=") for text in texts)
        assert "formula" in str(error) if formula else "--quoting" in str(error)
    else:
        breaks = (
            str
            if name in ("a.json", "a.jsonl", "a.parquet")
            else lambda one: re.sub("[\r\n]+", "\n", one)
        )
        assert [*map(breaks, found)] == [*map(breaks, texts)]
