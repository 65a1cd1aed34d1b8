"""The ways in which a tokenizer.json puts a space before a text."""

import json

import pytest
from hypothesis import example, given, strategies as st

from sentspace_jax.text.tokenizer import PretrainedTokenizer

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
OLD_METASPACE = {"type": "Metaspace", "replacement": "▁", "add_prefix_space": True}
BYTES = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": True}
TO_MARKS = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
TO_SPACES = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
STRIP = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
STRIPPING = {"type": "Sequence", "decoders": [TO_SPACES, {"type": "Fuse"}, STRIP]}
PREPEND = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, TO_MARKS]}
# Each is the steps, and the pieces of "ab" and of " ab".
KINDS = {
    "prepend": ({"normalizer": PREPEND, "decoder": STRIPPING}, ["▁ab"], ["▁", "▁ab"]),
    "metaspace": ({"pre_tokenizer": METASPACE, "decoder": STRIPPING}, ["▁ab"], ["▁", "▁ab"]),
    "its decoder": ({"pre_tokenizer": METASPACE, "decoder": METASPACE}, ["▁ab"], ["▁", "▁ab"]),
    "older": ({"pre_tokenizer": OLD_METASPACE, "decoder": METASPACE}, ["▁ab"], ["▁", "▁ab"]),
    "bytes": ({"pre_tokenizer": BYTES, "decoder": BYTES}, ["a", "b"], ["Ġab"]),
    "nested": (
        {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [BYTES]}, "decoder": BYTES},
        ["a", "b"],
        ["Ġab"],
    ),
}


def write_tokenizer(folder, steps, **model):
    space = "Ġ" if steps["decoder"] == BYTES else "▁"
    merges = [f"{space} a", f"{space}a b", f"{space} {space}"]
    pieces = [space, "a", "b", *(merge.replace(" ", "") for merge in merges)]
    model |= {"type": "BPE", "vocab": {one: i for i, one in enumerate(pieces)}, "merges": merges}
    path = folder / "tokenizer.json"
    path.write_text(json.dumps({"version": "1.0", "added_tokens": [], "model": model, **steps}))
    return PretrainedTokenizer(path, start_id=9, end_ids=(9,))


@pytest.mark.parametrize(("steps", "plain", "spaced"), KINDS.values(), ids=KINDS)
def test_a_leading_space_is_neither_lost_nor_added(steps, plain, spaced, tmp_path):
    tokenizer = write_tokenizer(tmp_path, steps)
    for text, pieces in {"ab": plain, " ab": spaced}.items():
        assert tokenizer.encode(text) == [tokenizer.vocabulary[piece] for piece in pieces]

    @given(st.text(" ab", max_size=6))
    @example("  b")
    def comes_back(text):
        assert tokenizer.decode(tokenizer.encode(text)) == text

    comes_back()


def test_dropout_is_off(tmp_path):
    tokenizer = write_tokenizer(tmp_path, KINDS["bytes"][0], dropout=0.9)
    assert tokenizer.encode(" ab" * 20) == [tokenizer.vocabulary["Ġab"]] * 20
