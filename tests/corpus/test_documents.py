import datetime
import gzip
import json

import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.corpus import documents
from sentspace_jax.corpus.sentences import make_splitter
from sentspace_jax.corpus.settings import parse_date
from sentspace_jax.text.reading import limits

GIGAWORD = """<DOC id="XYZ_ENG_20101105.0001" type="story" >
<HEADLINE>
Not a sentence
</HEADLINE>
<TEXT>
<P>
Smith &amp; Sons fell, and
R&D rose.
</P>
<P>
It was &lt;fine&gt;.
</P>
</TEXT>
</DOC>
<DOC id="XYZ_ENG_20101105.0002" type="advis" >
<TEXT>
<P>
Editors: a note.
</P>
</TEXT>
</DOC>
"""
IWSLT = """<?xml version="1.0" encoding="UTF-8"?>
<mteval><srcset setid="x" srclang="english">
<doc docid="1" genre="lectures">
<title>A title</title>
<seg id="1"> Salt & pepper. </seg><seg id="2">It's
here. </seg>
</doc>
</srcset></mteval>
"""


@pytest.fixture
def read(tmp_path):
    def read(content, date_column="date", **options):
        path = tmp_path / "raw"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(documents.read_documents(ss.TextFile(path, **options), date_column))

    return read


def test_gigaword_gives_the_paragraphs_and_date_of_stories(read):
    [story] = read(gzip.compress(GIGAWORD.encode()))
    assert story.paragraphs == ["Smith & Sons fell, and R&D rose.", "It was <fine>."]
    assert story.date == datetime.date(2010, 11, 5)


def test_iwslt_gives_segments(read):
    assert [one.paragraphs for one in read(IWSLT)] == [["Salt & pepper.", "It's here."]]


def test_plain_text_is_blocks_if_it_has_blank_lines_and_else_lines(read):
    assert [one.paragraphs for one in read("a\r\nb\r\n \r\nc\r\n")] == [["a b"], ["c"]]
    assert [one.paragraphs for one in read("a\nb\n\n")] == [["a"], ["b"]]
    assert len(read("a\nb\n\nc", format="text")) == 3


def test_a_table_has_a_document_in_each_row(read):
    found = read('Date;Body\n2010-12-01;"One.\nTwo."\n2011;a;b\n2012;Three.', column="body")
    assert found[0] == (2, ["One.", "Two."], datetime.date(2010, 12, 1), None)
    assert [(one.line, bool(one.fault)) for one in found[1:]] == [(4, True), (5, False)]


def test_json_lines_take_their_keys_from_the_settings(read):
    line = json.dumps({"body": "One.\n\nTwo.", "at": "2010-12-01T08:00:00Z"})
    [found] = read(line, column="body", date_column="at")
    assert (found.paragraphs, found.date) == (["One.", "Two."], datetime.date(2010, 12, 1))


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ('{"text": "a"}\n\n{"text": "b"\n', 3, "not valid JSON"),
        ('{"text": "a"}\n{"body": "b"}\n', 2, "no key 'text' among 'body'"),
        ('// exported\n{"text": "a"}\n{"text": "b"}\n', 1, "not valid JSON"),
        ('{"text": "a"}\n[1]\n', 2, "not a JSON object"),
        ('{"text": "a"}\n{"text": "\\ud800"}\n', 2, "surrogate"),
        (b"\xef\xbb\xbfa\n\nb\ncaf\0\n\nc", 4, "NUL"),
        (GIGAWORD.replace("</DOC>\n", "", 1) + GIGAWORD, 1, "not closed"),
        (GIGAWORD + GIGAWORD[:100], 27, "lacks its start or its end"),
        (GIGAWORD + GIGAWORD[:60], 22, "the file ends"),
        (GIGAWORD + GIGAWORD.replace("</P>\n", "", 1), 27, "lacks its start or its end"),
        (GIGAWORD + GIGAWORD.replace("Sons", "\0"), 28, "NUL"),
        (GIGAWORD + "A stray line.\n" + GIGAWORD, 22, "outside any element"),
        (IWSLT + IWSLT.replace("here. </seg>", ""), 13, "a <seg> lacks"),
    ],
)
def test_a_malformed_document_names_its_line_and_spares_the_others(read, content, line, cause):
    found = read(content)
    [bad] = [one for one in found if one.fault]
    assert (bad.line, cause in bad.fault) == (line, True)
    assert any(one.paragraphs for one in found)


def test_an_endless_document_is_not_held_in_memory(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_CHARACTERS", 20)
    assert "characters" in read(" = A = \n" + " word \n" * 9)[0].fault
    assert "--format" in read("word\n" * 9, format="blocks")[0].fault
    assert "characters" in read(GIGAWORD)[0].fault


def test_an_overlong_line_spoils_only_its_own_document(read):
    found = read("a\n" + "b" * 2_500_000 + "\nc", format="text")
    assert [(one.line, bool(one.fault)) for one in found] == [(1, False), (2, True), (3, False)]


def test_a_json_array_has_a_document_in_each_item(read):
    found = read(json.dumps([{"text": "a", "date": 2010}, {"text": "b"}], indent=2))
    assert found == [(1, ["a"], datetime.date(2010, 1, 1), None), (2, ["b"], None, None)]


def test_the_wrong_format_gives_no_document(read):
    with pytest.raises(ss.InputError, match="holds no document"):
        read("<p>Plain text.", format="wmt")


@given(st.lists(st.sampled_from([*GIGAWORD.splitlines(), "<", "<![x[", "&#", "<!--", "é"])))
def test_any_jumble_of_markup_is_read_or_refused(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "jumble"
    path.write_text(GIGAWORD + "\n".join(lines))
    found = list(documents.read_documents(path))
    assert len(found[0].paragraphs) == 2
    assert all(1 <= one.line <= 22 + len(lines) for one in found)


@given(st.dates(datetime.date(1000, 1, 1)))
def test_dates_are_read_with_or_without_hyphens(day):
    assert parse_date(day.isoformat()) == parse_date(f"{day:%Y%m%d}") == day
    assert parse_date(f"{day:%Y-%m}") == day.replace(day=1)
    assert parse_date(f"{day:%d/%m/%Y}") is None


def test_the_trained_splitter_knows_titles_without_any_download():
    text = "Mr. Hale met Dr. Reed. They paid 3.50 each. Was it fair?"
    _, split = make_splitter("trained", ["Nothing to learn from."])
    assert split(text) == ["Mr. Hale met Dr. Reed.", "They paid 3.50 each.", "Was it fair?"]


def test_without_punkt_auto_trains_and_punkt_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr("nltk.data.path", [])
    assert make_splitter("auto", ["A text."])[0] == "trained"
    with pytest.raises(ss.InputError, match=r"nltk\.downloader punkt_tab"):
        make_splitter("punkt", [])
