import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sentspace_jax import InputError, read_sentences
from sentspace_jax.text.reading import MAX_LINE_CHARACTERS, iter_lines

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
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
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
        (b"fine\ncaf\xe9\n", "line 2: byte 0xE9 is not UTF-8"),
        (b"a\0b", "line 1: holds a NUL"),
        (b"x" * (MAX_LINE_CHARACTERS + 1), "line 1: over 1,000,000"),
        (gzip.compress(b"one\ntwo\n" * 99, mtime=0)[:-12], "is damaged"),
        (lzma.compress(b"one\ntwo\n" * 99)[:40], "is damaged"),
    ],
    ids=["empty", "blank", "latin-1", "binary", "long", "cut gzip", "cut xz"],
)
def test_bad_files_are_refused_with_the_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_sentences(saved(content))


def test_missing_file_and_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        read_sentences(tmp_path / "absent")
    with pytest.raises(InputError, match="Is a directory"):
        read_sentences(tmp_path)
