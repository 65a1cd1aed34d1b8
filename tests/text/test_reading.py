import bz2
import gzip
import io
import lzma
import random
import sys
import tracemalloc

import pytest
from hypothesis import given, settings, strategies as st

from sentspace_jax import InputError, TextFile, read_sentences
from sentspace_jax.text.reading.lines import MAX_LINE_CHARACTERS, iter_lines

line_text = st.text(
    st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), min_size=1
).filter(str.strip)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "input"

    def save(content):
        path.write_bytes(content)
        return path

    return save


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
    assert read_sentences(saved(compress(content))) == lines


def test_lines_keep_their_numbers_and_spaces(saved):
    assert list(iter_lines(saved(b"\n a \n \t\nb\n"))) == [(2, " a "), (4, "b")]


def test_text_that_starts_like_bzip2_is_text(saved):
    assert read_sentences(saved(b"BZh9 is a name\n")) == ["BZh9 is a name"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n \r\n", "is empty"),
        ("café\n".encode() + b"caf\xe9\n", "line 2: byte 0xE9 is not UTF-8; .*--encoding"),
        (b"caf\xe9\n" + "café\n".encode(), "line 2: not in Windows-1252.*--encoding"),
        ("déjà vu, ça".encode()[:-2], "line 1: byte 0xC3 is not UTF-8"),
        ("Привет, мир".encode("windows-1251"), "--encoding"),
        (random.Random(0).randbytes(9000), "is a binary file"),
        (b"PK\x03\x04 a workbook", "ZIP archive"),
        (b'{"review": "Fine."}\n', "looks like JSON Lines.*--column, or --format text"),
        (b"a\0b", "line 1: holds a NUL"),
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


def test_windows_1252_is_read_with_one_notice(saved, caplog):
    lines = ["Plain.", "“Café” costs €3 – naïve…", "Größe", "Viel Spaß…", "passé\xa0»", "—" * 12]
    assert read_sentences(saved("\n".join(lines).encode("windows-1252"))) == lines
    [notice] = caplog.messages
    assert "line 2" in notice and "Windows-1252" in notice


def test_any_other_encoding_can_be_named(saved):
    path = saved("猫です。".encode("shift-jis"))
    assert read_sentences(TextFile(path, encoding="shift-jis")) == ["猫です。"]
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
    file = TextFile(saved(gzip.compress(b"word " * 200_000) * 100), **options)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="line 1: over 1,000,000"):
            read_sentences(file)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@given(
    st.lists(st.sampled_from([*(bytes([byte]) for byte in b'",;\t\r\n {}:a1\0\xe9'), b"text"])),
    st.sampled_from(["auto", "csv", "tsv", "jsonl"]),
    st.sampled_from([None, "text", 1, 2]),
)
@settings(max_examples=1000)
def test_any_bytes_are_read_or_refused(saved, parts, kind, column):
    try:
        found = read_sentences(TextFile(saved(b"".join(parts)), format=kind, column=column))
    except InputError as error:
        assert "input" in str(error)
    else:
        assert found and all(text.strip() and "\0" not in text for text in found)


def test_missing_file_and_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read_sentences(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        read_sentences(tmp_path)
