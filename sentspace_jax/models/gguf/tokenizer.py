"""Describes a GGUF model's tokenizer to the `tokenizers` library, so that it gives llama.cpp's ids.

A file holds one of two kinds, which `tokenizer.ggml.model` names. "gpt2" is BPE over bytes, with a
list of merges. "llama" is SentencePiece's BPE over characters, with a score for each token.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.models.gguf.pre_tokenizers import PRE_TOKENIZERS
from sentspace_jax.models.transformer.config import Config

KIND = "tokenizer.ggml.model"
TOKENS = "tokenizer.ggml.tokens"
_SPACE_MARK = "\u2581"
# llama.cpp stops at these tokens, and treats them as special, whatever the file says of them. The
# end tokens enter a model's fingerprint, so a change to this list would orphan stored vectors.
_END_SPELLINGS = (
    *("<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>"),
    *("<|end_of_text|>", "</s>", "<eos>", "<EOT>", "<end_of_utterance>", "<｜end▁of▁sentence｜>"),
)


class _TokenType(enum.IntEnum):
    """The values in `tokenizer.ggml.token_type` that change how a text is split."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4


class GgufTokenizer(NamedTuple):
    """A GGUF model's tokenizer.

    Attributes:
        content: What a tokenizer.json would hold for it.
        start_id: The token that precedes a text.
        end_ids: The tokens that end a text. The first is the file's own end token.
        adds_start: Whether llama.cpp puts the start token before every input.
        spellings: The variables that a chat template may read, such as `bos_token`.
    """

    content: dict[str, Any]
    start_id: int
    end_ids: tuple[int, ...]
    adds_start: bool
    spellings: dict[str, str]


def read_tokenizer(metadata: Config) -> GgufTokenizer:
    """Reads the tokenizer from a GGUF file's metadata.

    Raises:
        InputError: If the tokenizer is incomplete, or of a kind that is not implemented.
    """
    is_sentencepiece = metadata.get(KIND, ("gpt2", "llama")) == "llama"
    tokens = metadata.get(TOKENS, list[str])
    types = metadata.sequence("tokenizer.ggml.token_type", int, len(tokens))
    types = types or [_TokenType.NORMAL] * len(tokens)
    vocabulary = {token or f"[EMPTY_{index}]": index for index, token in enumerate(tokens)}
    if len(vocabulary) < len(tokens):
        raise InputError(f"{metadata.source} is damaged: {TOKENS} holds some token twice")
    spelled_ends = [vocabulary[token] for token in _END_SPELLINGS if token in vocabulary]

    def named(role: str, in_sentencepiece: int | None = None) -> list[int]:
        default = in_sentencepiece if is_sentencepiece else None
        index = metadata.get(f"tokenizer.ggml.{role}_token_id", int | None, default)
        return [index] if index is not None and 0 <= index < len(tokens) else []

    end_ids = tuple(dict.fromkeys([*named("eos", 2), *named("eot"), *named("eom"), *spelled_ends]))
    if not end_ids:
        raise InputError(
            f"{metadata.source} has no tokenizer.ggml.eos_token_id, so its sentences could not end"
        )
    # A model without a start token begins a text with its end token, as after an earlier text.
    [start_id] = named("bos", 1) or end_ids[:1]

    added = _added_tokens(metadata, vocabulary, types, spelled_ends)
    if is_sentencepiece:
        content = _sentencepiece(metadata, vocabulary, added)
        adds_start = True
    else:
        name = metadata.get("tokenizer.ggml.pre", PRE_TOKENIZERS, "default")
        content = _byte_level(metadata, vocabulary, name)
        adds_start = PRE_TOKENIZERS[name].adds_start
    return GgufTokenizer(
        content={"version": "1.0", "added_tokens": added, "post_processor": None, **content},
        start_id=start_id,
        end_ids=end_ids,
        adds_start=metadata.get("tokenizer.ggml.add_bos_token", bool, adds_start),
        spellings={"bos_token": tokens[start_id], "eos_token": tokens[end_ids[0]]},
    )


def _added_tokens(
    metadata: Config, vocabulary: Mapping[str, int], types: list[int], spelled_ends: list[int]
) -> list[dict[str, Any]]:
    """Lists the tokens that are found in a text by their spelling, before any merges."""
    # llama.cpp knows Phi-3 by the model's name, and there drops the white space after such a token.
    name = metadata.get("general.name", str, "").lower()
    strips = "phi-3" in name or "phi3" in name
    added = []
    for token, index in vocabulary.items():
        special = types[index] in (_TokenType.CONTROL, _TokenType.UNKNOWN) or index in spelled_ends
        if special or types[index] == _TokenType.USER_DEFINED:
            added.append(
                {
                    "id": index,
                    "content": token,
                    "special": special,
                    "rstrip": strips and token not in ("<unk>", "<s>", "<|endoftext|>"),
                    **dict.fromkeys(("lstrip", "single_word", "normalized"), False),
                }
            )
    return added


def _byte_level(metadata: Config, vocabulary: dict[str, int], name: str) -> dict[str, Any]:
    """Describes BPE over bytes, with the pre-tokenizer that llama.cpp knows by this name."""
    kind = PRE_TOKENIZERS[name]
    merges = []
    for merge in dict.fromkeys(metadata.get("tokenizer.ggml.merges", list[str])):
        left, _, right = merge.partition(" ")
        if left in vocabulary and right in vocabulary and left + right in vocabulary:
            merges.append([left, right])
    splits = [
        {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
        for pattern in kind.patterns
    ]
    flags = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    to_bytes = {"type": "ByteLevel", **flags}
    return {
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*splits, to_bytes]},
        "model": _bpe(vocabulary, merges, ignore_merges=kind.whole_words),
        "decoder": to_bytes,
    }


def _sentencepiece(
    metadata: Config, vocabulary: dict[str, int], added: list[dict[str, Any]]
) -> dict[str, Any]:
    """Describes SentencePiece's BPE, with the key "scores" that `text.tokenizer.Pipeline` reads."""
    listed = metadata.sequence("tokenizer.ggml.scores", float, len(vocabulary))
    scores = dict(zip(vocabulary, listed or [0.0] * len(vocabulary), strict=True))
    for token in added:  # no merge may make one of these, or reach across it
        del scores[token["content"]]
    normalizers = [{"type": "Replace", "pattern": {"String": " "}, "content": _SPACE_MARK}]
    decoders: list[dict[str, Any]] = [
        {"type": "Replace", "pattern": {"String": _SPACE_MARK}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
    ]
    if metadata.get("tokenizer.ggml.add_space_prefix", bool, True):
        normalizers.insert(0, {"type": "Prepend", "prepend": _SPACE_MARK})
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": None,
        "model": _bpe(vocabulary, [], byte_fallback=True),
        "scores": scores,
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _bpe(vocabulary: dict[str, int], merges: list[list[str]], **options: bool) -> dict[str, Any]:
    return {"type": "BPE", "vocab": vocabulary, "merges": merges, **options}
