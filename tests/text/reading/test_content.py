import bz2
import gzip
import io
import lzma
import random
import sys
import tracemalloc
import types
from pathlib import Path

import pytest
from hypothesis import given, strategies as st
from xopen import xopen

from sentspace_jax import InputError, TextFile, read_sentences
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.reading.limits import MAX_LINE_CHARACTERS
from sentspace_jax.text.reading.pairs import read_parallel

line_text = st.text(
    st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), min_size=1
).filter(str.strip)


def test_only_real_line_ends_split(saved):
    content = "red\u2029fox\r\nblue\u0085jay\r\nowl".encode("utf-8-sig")
    assert read_sentences(saved(content)) == ["red\u2029fox", "blue\u0085jay", "owl"]


@given(
    st.lists(line_text, min_size=1),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
)
def test_any_saved_form_gives_the_same_sentences(saved, lines, end, last_end, encoding, compress):
    content = (end.join(lines) + end * last_end).encode(encoding)
    assert read_sentences(saved(compress(content), format="text")) == lines


def test_lines_keep_their_numbers_and_spaces(saved):
    assert list(iter_sentences(saved(b"\n a \n \t\nb\n"))) == [(2, " a "), (4, "b")]


@pytest.mark.parametrize("line", ["BZh9 is a name", "PAR1 is a gene", "\x1b[31mred\x1b[0m"])
def test_text_that_starts_like_a_binary_file_is_text(saved, line):
    assert read_sentences(saved(line)) == [line]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (b"\n \r\n", "is empty"),
        ("café\n".encode() * 50_000 + b"caf\xe9\n", "line 50001: byte 0xE9 is not utf-8; .*--enc"),
        (b"a\rb\rc\rd\ne\nf", "both CR and LF"),
        ("déjà vu, ça".encode()[:-2], "line 1: byte 0xC3 is not utf-8"),
        (random.Random(0).randbytes(9000), "is a binary file"),
        (b"%PDF-1.4\n1 0 obj", "application/pdf"),
        (b"a\0b", "holds a NUL"),
        (b"A line.\n" * 99 + b"a\0b", "line 100: holds a NUL"),
        ("ab".encode("utf-16") + b"\x00\xd8a", "--encoding"),
        (b"x" * (MAX_LINE_CHARACTERS + 1), "line 1: over 1,000,000"),
        (gzip.compress(b"one\ntwo\n" * 99, mtime=0)[:-12], "is damaged"),
        (lzma.compress(b"one\ntwo\n" * 99)[:40], "is damaged"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_sentences(saved(content))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_needs_no_mark(saved, encoding):
    assert read_sentences(saved("Tea, 猫?\r\nYes.".encode(encoding))) == ["Tea, 猫?", "Yes."]


@pytest.mark.parametrize("before", [0, 5041, 40_000])
@pytest.mark.parametrize("encoding", ["windows-1252", "utf-8"])
def test_any_encoding_but_utf_8_gets_one_notice(saved, caplog, encoding, before):
    lines = ["Plain words."] * before + ["Café, “naïve” – €3…", "Größe"]
    assert read_sentences(saved("\n".join(lines).encode(encoding))) == lines
    notices = [one for one in caplog.messages if "Windows-1252, not UTF-8; if" in one]
    assert len(caplog.messages) == len(notices) == (encoding != "utf-8")


def test_a_character_that_spans_two_blocks_is_still_utf_8(saved, caplog):
    lines = ["a" * (2**16 - 2), "é"]
    assert read_sentences(saved("\n".join(lines))) == lines and not caplog.messages


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_stray_cr_shifts_no_line(saved, caplog, end, encoding):
    left = saved(
        gzip.compress(end.join(["eins", "zwei,\rdrei", "vier", ""]).encode(encoding)), "de"
    )
    right = saved("one\ntwo, three\nfo\rur\n", "en")
    assert [(one.text, other.text) for one, other in read_parallel(left, right)] == [
        ("eins", "one"),
        ("zwei, drei", "two, three"),
        ("vier", "fo ur"),
    ]
    assert "de, line 2: a CR" in caplog.text and "en, line 3: a CR" in caplog.text


def test_an_old_chardet_that_a_notebook_had_loaded_is_replaced(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "chardet", types.SimpleNamespace(__version__="5.2.0"))
    assert read_sentences(saved("Größe".encode("utf-16"))) == ["Größe"]


def test_the_name_does_not_decide_the_compression(saved):
    assert read_sentences(saved("Tea.", "a.txt.gz")) == ["Tea."]
    assert read_sentences(saved(lzma.compress(b"Tea."), "a.txt.gz")) == ["Tea."]
    path = saved("", "a.csv.zst")
    with xopen(path.path, "w", threads=0) as file:
        file.write("id,text\n1,Tea.")
    assert read_sentences(path) == ["Tea."]


CODE_PAGES = {
    "cp1250": "Prom odpłynął o świcie.\nCzajnik już się zagotował.",
    "cp1251": "Паром ушёл на рассвете.\nЧайник уже закипел.",
    "cp1253": "Το πλοίο έφυγε την αυγή.",
    "cp1254": "Feribot şafakta yola çıktı.\nYarın yağmur yağacak.",
    "cp1255": "המעבורת יצאה עם שחר.",
    "cp1256": "غادرت العبارة عند الفجر.",
    "cp874": "เรือออกตอนรุ่งสาง",
    "gbk": "渡轮在黎明时分离开了。",
    "big5": "渡輪在黎明時分離開了。",
    "shift-jis": "フェリーは夜明けに出発した。",
    "euc-jp": "フェリーは夜明けに出発した。",
    "cp949": "배는 새벽에 떠났다.",
}


@pytest.mark.parametrize("encoding", CODE_PAGES)
@pytest.mark.parametrize("english_lines", [0, 4000])
def test_a_code_page_is_detected(saved, encoding, english_lines):
    lines = ["Plain words."] * english_lines + CODE_PAGES[encoding].split("\n") * 3
    assert read_sentences(saved("\n".join(lines).encode(encoding))) == lines


@pytest.mark.parametrize(
    "text",
    [
        "A naïve idea.",
        "Déjà vu",
        "Sold à la carte.",
        "Pietro è qui.",
        "¡Qué frío!",
        "Naïve.\nNaïve.\nNaïve.",
        "Non è così.\nPiù tardi andrò là.\nLa città è bella.",
        "Lunedì sarà festa.\nHa già mangiato.\nIl treno è partito all'alba.",
        # The last two bytes of each of these are valid UTF-8.
        "Es ist „groß“",
        "The sign said “CAFÉ”",
        "Não é a “IRMÃ”",
    ],
)
def test_english_text_with_few_accents_is_windows_1252(saved, text):
    english = ["The tide is out, and the ferry waits.", "Nobody had told the keeper about it."]
    lines = english * 50 + text.split("\n") + english * 50
    assert read_sentences(saved("\n".join(lines).encode("cp1252"))) == lines


@pytest.mark.parametrize(
    "text",
    [
        "Non è possibile",
        "Utilisez à la main",
        "ed è perciò",
        "È stato",
        "Déjà vu",
        'the "Encyclopædia Britannica"',
        "Edgard Varèse began work.",
    ],
)
def test_one_or_two_accents_are_never_garbled(saved, text):
    path = saved(text.encode("cp1252"))
    try:
        assert read_sentences(path) == [text]
    except InputError as refusal:
        assert "give its --encoding, such as cp1252" in str(refusal)
        assert read_sentences(TextFile(path, encoding="cp1252")) == [text]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("ПАРОМ УШЁЛ НА РАССВЕТЕ, И ЧАЙНИК ЗАКИПЕЛ.", "cp1251"),
        ("Паром ушёл на рассвете.", "koi8-r"),
    ],
)
def test_koi8_r_is_not_told_from_russian_capitals(saved, text, encoding):
    path = saved(text.encode(encoding))
    with pytest.raises(InputError, match=r"could be KOI8-R or another .* such as cp1251"):
        read_sentences(path)
    assert read_sentences(TextFile(path, encoding=encoding)) == [text]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("Zwei Männer öffnen die Tür.\nPreis ".encode() + b"\xa3 5", 2),
        (b"\xa3 5\n" + "Паром ушёл на рассвете.".encode(), 1),
        ("渡轮在黎明时分".encode()[:-1] + "离开了。".encode(), 1),
        ("Die Tür.\n".encode() + "“Größe” – “Übung”…\n".encode("cp1252") * 3, 2),
        ("Die Tür ist ".encode() + b"\x93zu\x94.", 1),
        ("It’s shut.\n".encode() + b"It\x92s \x93late\x94.\n" * 50, 2),
        ("Die Tür".encode()[:6] + b"\nFine.", 1),
        (b"Caf\xe9.\n" + b"Plain words.\n" * 20_000 + "Die Tür.".encode(), 1),
        ("Чайник закипел.\n".encode("cp1251") * 50 + "Паром ушёл на рассвете.".encode(), 1),
    ],
    ids=[
        *("stray byte", "at the start", "cut character", "joined files", "more strays"),
        *("one line of many", "cut line", "beyond the sample", "joined Russian files"),
    ],
)
def test_damaged_utf_8_is_refused_at_its_line(saved, content, line):
    with pytest.raises(InputError, match=f"line {line}: byte 0x.. is not utf-8.*--encoding"):
        read_sentences(saved(content))


def test_a_leading_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.csv").write_text("id,text\n1,Tea.")
    assert read_sentences("~/a.csv") == read_sentences(Path("~/a.csv")) == ["Tea."]
    assert Path(TextFile("~/a.csv")) == tmp_path / "a.csv"


def test_any_other_encoding_can_be_named(saved):
    path = saved("Größe".encode("cp850"))
    assert read_sentences(TextFile(path, encoding="cp850")) == ["Größe"]
    with pytest.raises(InputError, match="'zip' is not a known text encoding"):
        TextFile(path, encoding="zip")


def test_a_pipe_that_trickles_is_read_like_a_file(monkeypatch):
    class Trickle(io.RawIOBase):
        rest = io.BytesIO(gzip.compress("owl\r\nfox".encode("utf-16")))

        def readable(self):
            return True

        def readinto(self, buffer):
            return self.rest.readinto(memoryview(buffer)[:1])

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Trickle())))
    assert read_sentences("-") == ["owl", "fox"]


@pytest.mark.parametrize("options", [{}, {"format": "csv"}, {"format": "jsonl"}])
def test_a_line_of_100_megabytes_is_refused_in_little_memory(saved, options):
    file = saved(gzip.compress(b"word " * 200_000) * 100, **options)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="line 1: over 1,000,000"):
            read_sentences(file)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_missing_file_and_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read_sentences(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        read_sentences(tmp_path)
