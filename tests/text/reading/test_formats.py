"""The field's formats, under any name, compression and line end, and what only looks like them."""

import gzip

import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st

from sentspace_jax import InputError, read_sentences
from sentspace_jax.corpus.documents import read_documents
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.reading.minimal_pairs import read_pairs
from sentspace_jax.text.reading.pairs import read_parallel
from sentspace_jax.text.reading.source import FORMATS

SGML = """<refset setid=demo srclang=de trglang=en>
<DOC docid="a" sysid="ref"><p>
<seg id=1> Q&notes, R&D &amp; x <y <unk>. </seg>
<!-- <seg id="0">Cut.</seg>
-->
<seg id="2">Two
<i>lines</i>.</seg><seg id="3"/></p></DOC>
<doc docid="b" sysid="ref"><title>No</title><seg id="1"><![CDATA[Last.]]></seg></doc>
</refset>
"""
WMT = """<?xml version='1.0'?>
<dataset><doc id="a">
<src lang="de"><p><seg id="1">Eins.</seg></p></src>
<ref lang="en" translator="A"><p><seg id="1">One.</seg></p></ref>
<ref lang="en" translator="B"><p><seg id="1">A single one.</seg></p></ref>
</doc><doc id="b">
<src lang="de"><p><seg id="1">Zwei.</seg></p></src>
<ref lang="en" translator="B"><p><seg id="1">Two.</seg></p></ref>
<hyp lang="en" system="mine"><p><seg id="1">Too.</seg></p></hyp>
<supplemental type="clean_source"><p><seg id="1">Zwo.</seg></p></supplemental>
</doc><doc id="c" testsuite="idioms"><src lang="de"><p><seg id="1">Drei.</seg></p></src></doc>
</dataset>
"""
TALKS = """<doc docid="1" genre="lectures">
<url>http://example.org/a</url>
<talkid>1</talkid>
<description>Runs over
two lines.</description>
<reviewer href="x">Someone</reviewer>
<translator/>
<unk> is what we say.
Salt &amp; thanks.
</doc>
<speaker>Another</speaker>
<transcript>Hello.
</transcript>
"""
EXTRACTED = """<doc id="1" url="u" title="Salt &amp; pepper">
Salt &amp; pepper

Both are &lt;a href="Spice"&gt;spices&lt;/a&gt; &amp; cheap.
Section::::History.
<templatestyles src="a.css" />__NOTOC__
Salt & pepper
</doc>
<doc id="2" url="u" title="Empty">
Empty

</doc>
<doc id="3" url="u" title="Tea">
Tea is a drink.
</doc>
"""
WIKITEXT = (
    " \n = Tea = \n \n It costs 1 @,@ 200 . \n \n = = Use = = \n \n Half @-@ full . \n"
    " = Salt = \n Dry . \n"
)
CONLLU = """# newdoc id = a
# text_en = Not this.
# text = It's hot.
1\tIt\t_\t_\t_\t_\t0\t_\t_\t_

1-2\tdel\t_\t_\t_\t_\t_\t_\t_\t_
1\tde\t_\t_\t_\t_\t3\t_\t_\t_
2\tel\t_\t_\t_\t_\t3\t_\t_\t_
3\tmar\t_\t_\t_\t_\t0\t_\t_\tSpaceAfter=No
3.1\tes\t_\t_\t_\t_\t_\t_\t_\t_
4\t.\t_\t_\t_\t_\t3\t_\t_\t_

# newdoc
# text = Cold.
1\tCold\t_\t_\t_\t_\t0\t_\t_\t_
"""
DOCUMENTS = {
    SGML: [["Q&notes, R&D & x <y <unk>.", "Two lines."], ["Last."]],
    WMT: [["Eins."], ["Zwei."]],
    TALKS: [["<unk> is what we say.", "Salt & thanks."], ["Hello."]],
    EXTRACTED: [["Both are spices & cheap.", "Salt & pepper"], ["Tea is a drink."]],
    WIKITEXT: [["It costs 1,200 .", "Half-full ."], ["Dry ."]],
    CONLLU: [["It's hot.", "del mar."], ["Cold."]],
    '[{"text": "One."},\n "Two."]': [["One."], ["Two."]],
    '{\n "text": "One."\n}': [["One."]],
}
STRAY_LINES = {line for content in DOCUMENTS for line in content.split("\n") if line.strip()} - {
    # These are signatures even among prose: a whole document, and a title before WikiText's marks.
    SGML.split("\n")[-3],
    " = Tea = ",
    " = Salt = ",
}


@pytest.mark.parametrize("content", DOCUMENTS, ids=range(len(DOCUMENTS)))
@pytest.mark.parametrize("name", ["corpus", "corpus.txt", "corpus.en.gz"])
@pytest.mark.parametrize(
    ("end", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-16"), ("\r", "utf-8-sig")]
)
def test_documents_and_sentences_come_from_one_reader(saved, content, name, end, encoding):
    file = saved(gzip.compress(("\n" + content).replace("\n", end).encode(encoding)), name)
    assert [one.paragraphs for one in read_documents(file)] == DOCUMENTS[content]
    assert read_sentences(file) == [text for one in DOCUMENTS[content] for text in one]


def test_segments_keep_their_lines_and_an_empty_one_its_place(saved):
    assert [line.number for line in iter_sentences(saved(SGML))] == [3, 6, 8]
    pairs = read_parallel(saved("a\nb\nc\nd", "source"), saved(SGML))
    assert [source.text for source, _ in pairs] == ["a", "b", "d"]


def test_one_side_is_read_and_named(saved, caplog):
    assert read_sentences(saved(WMT, side="REF:b")) == ["A single one.", "Two."]
    assert read_sentences(saved(WMT, side="mine")) == ["Too."]
    assert "only the side 'hyp:en:mine' is read, of 1 <doc>s" in caplog.text
    assert read_sentences(saved(WMT, side="suite")) == ["Drei."]
    assert [b.text for _, b in read_parallel(saved(WMT), saved(WMT))] == ["One.", "Two."]
    assert (
        "only the side 'src:de' is read, of 2 <doc>s; --side also takes 'ref:en:A'" in caplog.text
    )
    with pytest.raises(InputError, match="no side 'fr': --side takes 'src:de'"):
        read_sentences(saved(WMT, side="fr"))


def test_a_second_reference_of_the_same_documents_is_another_side(saved):
    both = SGML + SGML.replace('"ref"', '"other"').replace("Last", "Final")
    assert read_sentences(saved(both))[2:] == ["Last."]
    assert read_sentences(saved(both, side="other"))[2:] == ["Final."]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n\n<!DOCTYPE html>\n<p>Sign in.</p>", "is HTML"),
        ('<?xml version="1.0"?>\n<html><title>Gone</title></html>', "is HTML"),
        ("{\\rtf1\\ansi\nTea.\\par\n}", "is RTF"),
        ('<?xml version="1.0"?><tmx><tu><tuv><seg>Tea.</seg></tuv></tu></tmx>', "is TMX"),
        ("-DOCSTART- -X- -X- O\n\nTea NN B-NP O", "is CoNLL"),
        ("version https://git-lfs.github.com/spec/v1\nsize 1", "Git LFS"),
        ('{"review": "Tea."}\n{"review": "No."}', "no key 'text' among 'review'.*give --column"),
        ("# global.columns = ID FORM\n1\tTea", "CoNLL of another kind"),
    ],
)
def test_what_is_no_running_text_is_refused_by_name(saved, caplog, content, cause):
    with pytest.raises(InputError, match=cause):
        read_sentences(saved(gzip.compress(content.encode()), "sentences.txt"))
    assert not caplog.messages


@pytest.mark.parametrize(
    "content",
    [
        "<s> Tea . </s>\n<s> No . </s>",
        "<b>Tea</b> is hot.\nNo.",
        '["Tea," she said] is a stage direction.\nNo.',
        "<speaker> Hi.\n<i>Softly.</i>\nBye.",
        "[1] Tea.\n[2] No.",
        "# Notes\n1 cup of tea.",
        "Yes, I do.\nNo, I don't.",
        "It is 1,200.\nOr 3,000.",
        "\tIndented.\n\tAgain.",
        "Tea.\nA tab\tinside.\nNo.",
        'Tea.\n{"a": 1}\nNo.',
        "Tea.\n= x =\nNo.",
        '"Tea, please."\n"No."',
        "<title>My note</title>\nA plain line.\n<b>Important line</b>\nTom &amp; Jerry.",
        "<url>example.org</url>\n<title>A page</title>\nA plain line.",
        "Tea.\n<talkid>1</talkid>\nNo.",
        "<DOCTOR> Good morning.\n<PATIENT> It hurts here.",
        "<DOC> Good morning.\n<TEXT> It hurts here.",
        "<DOC> <coughs> Good morning.\n<TEXT> It hurts here.",
        "<!DOCTYPE html> begins a page.\nNo.",
        "| id | text |\n|---|---|\n| 1 | Tea. |",
        "<doc holiday>\nTea.\n</doc>",
        '<seg id="1">Tea.</seg>\nA plain line.',
        "<document> holds a <seg> tag.\nNo.",
        "<h1>A heading</h1>\nA plain line.",
        "<html> is a tag.\nNo.",
        "<note>\nTea.\n</note>",
        "= My note =\nA plain line.\n== More ==\nNo.",
        "# text = Tea.\n1 cup of tea.",
        '{"text": "Tea."}\nA plain line.',
        '{"text": "Tea."} is an object.\nNo.',
        '["a", "b"]\nA plain line.',
        "<|user|>Tea?<|end|>\n<|user|>Cake?<|end|>",
        "red,green\nblue,black",
        "Yes, text\nNo, never",
        "My note\nid,text\n1,Tea.",
        "text\nTea.",
        "= Shopping =\nBuy milk.\n= = Later = =\nCall mum.",
        "<title>My day</title>\n<url>https://www.ted.com/talks/x</url>\nI liked it &amp; more.",
    ],
)
def test_text_that_only_looks_like_a_format_stays_text(saved, caplog, content):
    assert read_sentences(saved(content)) == content.split("\n") and not caplog.messages


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_wikitext_is_known_inside_a_table(saved, name):
    rows = pd.DataFrame({"text": WIKITEXT.splitlines(keepends=True)})
    content = rows.to_csv() if name == "a.csv" else rows.to_json(orient="records", lines=True)
    assert [one.paragraphs for one in read_documents(saved(content, name))] == DOCUMENTS[WIKITEXT]


@given(st.lists(st.sampled_from(sorted(STRAY_LINES)), max_size=6), st.integers(0, 1))
@settings(max_examples=300)
def test_one_line_of_a_format_among_prose_loses_no_line(saved, others, place):
    lines = [text for other in others for text in (other, "A plain line.", "Another one.")]
    lines = ["It was late."] * place + lines + ["The end."]
    assert read_sentences(saved("\n".join(lines))) == lines


def test_a_suffix_comes_before_the_content_but_not_against_it(saved):
    assert read_sentences(saved("# text = Tea.\n1\tTea", "a.conllu")) == ["Tea."]
    assert read_sentences(saved("<text><seg>Tea.</seg></text>", "a.sgm")) == ["Tea."]
    with pytest.raises(InputError, match=r"named \.tsv but laid out as conllu: give --format"):
        read_sentences(saved(CONLLU, "a.tsv"))
    assert read_sentences(saved("Tea.\nNo.", "a.sgm")) == ["Tea.", "No."]
    with pytest.raises(InputError, match="is XML"):
        read_sentences(saved("<reviews>\n<one>Tea.</one>\n</reviews>", "a.xml"))


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("= Tea =\n\nHalf @-@ full .\n", ["Half-full ."]),
        (" Dry . \n \n = = Use = = \n \n Wet . \n", ["Dry .", "Wet ."]),
        ('<seg id="1">Tea.</seg>\n<seg id="2">No.</seg>', ["Tea.", "No."]),
        (TALKS.replace("Hello.", "Hello.\n<i>Hush.</i>"), ["Hello.", "<i>Hush.</i>"]),
        ("# newdoc id = a\n\n" + CONLLU, ["Cold."]),
        ("= Tea = \n \n Dry . \n \n Wet .", ["Dry .", "Wet ."]),
        ('<doc id="1" url="u" title="C">\nC\n\nC has __FILE__.', ["C has __FILE__."]),
        (EXTRACTED.replace("Tea is", "&lt;doc is"), ["<doc is a drink."]),
        ("<description>A\nb.</description>\n<talkid>1</talkid>\nSalt &amp; tea.", ["Salt & tea."]),
        ("1\tHi\thi\tINTJ\tUH\tA=B\t0\troot\t0:root\tC=D\n\n" + CONLLU, ["Cold."]),
    ],
    ids=range(10),
)
def test_a_part_of_a_corpus_is_known_too(saved, content, texts):
    assert read_sentences(saved(content))[-len(texts) :] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<doc>\n<seg>Tea.</seg>\nA plain line.\n</doc>", "line 3: text stands outside"),
        ("<doc>\n<p>\nA plain line.\n<seg>Tea.</seg>\n</doc>", "line 3: text stands outside"),
        ("<doc>\n<seg>Tea.</seg>\n</doc>\nA plain line.", "line 4: text stands outside"),
        (("1\tA" + "\t_" * 8 + "\n2\tcat" + "\t_" * 8 + "\n") * 2, "a blank line must follow"),
        ("# text = Tea\n" + ("1\tTea" + "\t_" * 8 + "\n") * 2, "a blank line must follow"),
        (TALKS.replace("</description>", ""), "line 4: this <description> is not closed"),
        (TALKS + "<description>Open\nBye.", "line 14: this <description> is not closed"),
    ],
)
def test_text_that_a_format_has_no_place_for_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_sentences(saved(content))


def sgml(kind, *documents):
    """A test set of documents, which are given as their id and their segments by id."""
    lines = [f'<{kind} setid="t">']
    for name, segments in documents:
        tags = [f'<seg id="{number}">{text}</seg>' for number, text in segments.items()]
        lines += [f'<doc docid="{name}">', *tags, "</doc>"]
    return "\n".join([*lines, f"</{kind}>"])


def test_segments_are_paired_by_their_ids(saved):
    source = saved(sgml("srcset", ("A", {1: "Hund.", 2: "Maus."}), ("B", {1: "Katze."})), "de.sgm")
    target = saved(sgml("refset", ("B", {1: "Cat."}), ("A", {2: "Mouse.", 1: "Dog."})), "en.sgm")
    assert [(left.text, right.text) for left, right in read_parallel(source, target)] == [
        ("Hund.", "Dog."),
        ("Maus.", "Mouse."),
        ("Katze.", "Cat."),
    ]
    target = saved(sgml("refset", ("A", {1: "Dog.", 2: "Mouse."}), ("C", {1: "Owl."})), "en.sgm")
    with pytest.raises(InputError, match="line 7: segment '1' of document 'B' is not in"):
        read_parallel(source, target)
    part = saved(sgml("srcset", ("A", {1: "Hund.", 2: "Maus."})), "de.sgm")
    with pytest.raises(InputError, match="segment '1' of document 'C' is not in"):
        read_parallel(part, target)


@pytest.mark.parametrize(
    ("top", "entry"),
    [
        ("id,text\n", "{},{}\n"),
        ("", "<url>u</url>\n<talkid>{}</talkid>\n{}\n"),
        ("", "# sent_id = {}\n# text = {}\n1\tx\t_\t_\t_\t_\t0\t_\t_\t_\n\n"),
    ],
    ids=["table", "talks", "conllu"],
)
def test_texts_with_ids_are_paired_by_them_or_refused(saved, top, entry):
    def pair(targets):
        files = [
            saved(top + "".join(entry.format(*item) for item in texts.items()), name)
            for name, texts in {"de": {1: "Hund.", 2: "Katze."}, "en": targets}.items()
        ]
        return [(left.text, right.text) for left, right in read_parallel(*files)]

    right = [("Hund.", "Dog."), ("Katze.", "Cat.")]
    assert pair({2: "Cat.", 1: "Dog."}) == pair({11: "Dog.", 12: "Cat."}) == right
    with pytest.raises(InputError, match=r"id '(talk )?1' has no counterpart.*remove the ids"):
        pair({2: "Cat.", 3: "Owl."})


def test_whole_lines_can_always_be_had(saved):
    assert read_sentences(saved(WMT, format="text")) == WMT.splitlines()


PIECES = [
    *{line for content in DOCUMENTS for line in content.splitlines(keepends=True)},
    *'",;\t\r\n {}[]:a10<>&#=\0é',
    *("text", "good", "bad", "<seg>", "</seg>", "<doc>", "</doc>", "<!--", "&#1114112;", "&#0;"),
]


@given(
    st.lists(st.sampled_from(sorted(PIECES))).map("".join),
    st.sampled_from(["auto"] * 6 + [*FORMATS]),
    st.sampled_from([None, None, "text", "a.0", 1, 2]),
    st.sampled_from([None, None, True, False]),
    st.sampled_from([read_sentences, read_sentences, read_pairs, read_documents]),
)
@settings(max_examples=1000)
def test_any_jumble_is_read_or_refused_in_one_line(saved, content, kind, column, header, read):
    try:
        found = list(read(saved(content, format=kind, column=column, header=header)))
    except InputError as error:
        # An error of our own parsers would come out as damage.
        assert "input" in str(error) and "\n" not in str(error) and "damaged" not in str(error)
    else:
        assert found and "\0" not in "".join(map(str, found))
        assert read is not read_sentences or all(text.strip() for text in found)
