"""The two kinds of tokenizer: SentencePiece BPE for LSTMs, and a transformer's tokenizer.json.

A text can be recovered only if decoding its ids gives it back exactly. Both kinds therefore avoid
the normalisations that would lose the difference between two texts.
"""

import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import sentencepiece

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.lfs import refuse_lfs_pointer
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.scored_merges import ScoredMerges

_SPACE_MARK = "\u2581"
_PRIVATE_USE = range(0xF0000, 0x10FFFE)
# SentencePiece skips longer lines in training; 1,000 characters stay under its 4,192 bytes.
_TRAINING_CHARACTERS = 1000
# These normalizers are removed, because they lose the difference between two spellings of a text.
_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")


class SentencePieceTokenizer:
    """A `base.Tokenizer` for a SentencePiece model.

    Attributes:
        serialized: The model, as the bytes of a tokenizer.model file.
        vocab_size: The number of tokens.
        start_id: The token that precedes a text. It is the end token if the model has no other.
        end_ids: The one token that ends a text.
        byte_noise: Whether the language model was trained with made-up words in rare bytes.
    """

    byte_noise = False

    def __init__(self, serialized: bytes) -> None:
        self.serialized = serialized
        self._pieces = sentencepiece.SentencePieceProcessor()
        self._pieces.LoadFromSerializedProto(serialized)
        self.vocab_size: int = self._pieces.get_piece_size()
        self.end_ids: tuple[int, ...] = (self._pieces.eos_id(),)
        start_id = self._pieces.bos_id()
        self.start_id: int = start_id if start_id >= 0 else self.end_ids[0]

    @classmethod
    def from_file(cls, path: Path) -> "SentencePieceTokenizer":
        """Reads a tokenizer.model file.

        Raises:
            InputError: If the file is damaged or the model has no end token.
        """
        refuse_lfs_pointer(path)
        try:
            tokenizer = cls(path.read_bytes())
        except (RuntimeError, ValueError) as error:
            raise InputError(f"{path} is damaged or is not a SentencePiece model") from error
        if tokenizer.end_ids[0] < 0:
            raise InputError(f"{path} has no end token")
        return tokenizer

    def encode(self, text: str) -> list[int]:
        """Returns the ids of a text, without a start or an end token."""
        if _SPACE_MARK not in text:
            return self._pieces.encode(text)
        # SentencePiece reads its own mark as a space. An unknown character stands in for it,
        # and that character's byte pieces are then swapped for the mark's.
        stand_in = next(
            character
            for character in map(chr, _PRIVATE_USE)
            if character not in text
            and self._pieces.piece_to_id(character) == self._pieces.unk_id()
        )
        ids = self._pieces.encode(text.replace(_SPACE_MARK, stand_in))
        found = self._byte_ids(stand_in)
        wanted = self._byte_ids(_SPACE_MARK)
        for start in reversed(range(len(ids))):
            if ids[start : start + len(found)] == found:
                ids[start : start + len(found)] = wanted
        return ids

    def encode_many(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns what `encode` would for each text, using all cores."""
        return [
            self.encode(text) if _SPACE_MARK in text else ids
            for text, ids in zip(texts, self._pieces.encode(list(texts)), strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text that the ids spell."""
        return self._pieces.decode([int(token) for token in ids])

    def learned_ids(self) -> list[int]:
        """Returns the ids of the tokens learned from text: all but the special and byte tokens."""
        pieces = self._pieces
        return [
            token
            for token in range(self.vocab_size)
            if not (pieces.is_control(token) or pieces.is_unknown(token) or pieces.is_byte(token))
        ]

    def _byte_ids(self, character: str) -> list[int]:
        return [self._pieces.piece_to_id(f"<0x{byte:02X}>") for byte in character.encode()]


def train_tokenizer(sentences: Iterable[str], *, vocab_size: int) -> SentencePieceTokenizer:
    """Learns a lossless BPE tokenizer from sentences.

    Args:
        sentences: The text. Only the first 1,000 characters of each sentence count.
        vocab_size: The most tokens, including 256 bytes, 3 special tokens and the characters.

    Raises:
        InputError: If `vocab_size` is too small to hold the text's characters.
    """
    # The trainer needs at least one word that it accepts, whatever the corpus holds.
    lines = itertools.chain((text[:_TRAINING_CHARACTERS] for text in sentences), ["a"])
    return _train(lines, model_type="bpe", vocab_size=vocab_size)


def learn_merges(words: Mapping[str, int], merges: int) -> tuple[SentencePieceTokenizer, int]:
    """Learns a lossless BPE tokenizer from word counts.

    Args:
        words: How often each word occurs.
        merges: The most merges to learn.

    Returns:
        The tokenizer, and the number of merges that the words yielded.
    """
    lines = [f"{word[:_TRAINING_CHARACTERS]}\t{count}" for word, count in words.items()] + ["a\t1"]
    # SentencePiece's size counts the pieces that exist before any merge too.
    unmerged = _train(lines, model_type="char", vocab_size=100_000, input_format="tsv").vocab_size
    tokenizer = _train(lines, model_type="bpe", vocab_size=unmerged + merges, input_format="tsv")
    return tokenizer, tokenizer.vocab_size - unmerged


def _train(lines: Iterable[str], **options: Any) -> SentencePieceTokenizer:
    serialized = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=serialized,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            byte_fallback=True,
            minloglevel=2,
            **options,
        )
    except (RuntimeError, ValueError) as error:
        needed = re.search(r"smaller than required_chars\. (\d+) vs (\d+)", str(error))
        if needed:
            raise InputError(
                f"vocab_size {needed[1]} is too small: this text needs at least {needed[2]}"
            ) from error
        raise InputError(f"cannot train a tokenizer on this text: {error}") from error
    return SentencePieceTokenizer(serialized.getvalue())


class PretrainedTokenizer:
    """A `base.Tokenizer` for a transformer's tokenizer.json.

    If a text spells out a special token, such as "<|endoftext|>", it is encoded as ordinary text.

    Attributes:
        start_id: The token that precedes a text.
        end_ids: The tokens that can end a text.
        vocabulary: The id of each token, by its spelling.
        markers: The spellings of the special tokens.
    """

    def __init__(
        self,
        path: Path,
        *,
        start_id: int,
        end_ids: tuple[int, ...],
        content: dict[str, Any] | None = None,
    ) -> None:
        """Reads the tokenizer.json at `path`, or takes its `content` for a file of another kind."""
        with needs_extra("transformers"):
            import tokenizers  # noqa: F401 (so that its absence is not taken for damage)
        self.start_id = start_id
        self.end_ids = end_ids
        content = read_json(path) if content is None else dict(content)
        try:
            content["normalizer"] = _without(_UNICODE_FORMS, content.get("normalizer"))
            self._usual = Pipeline(content)
            bare = content | {
                "normalizer": _without(("Prepend",), content["normalizer"]),
                "pre_tokenizer": _without_prefix_space(content.setdefault("pre_tokenizer", None)),
            }
        except Exception as error:  # the library raises a bare Exception
            raise InputError(f"{path} is damaged or is not a tokenizer: {error}") from error
        self._bare_json = b"" if bare == content else msgspec.json.encode(bare)
        self.vocabulary: dict[str, int] = self._usual.tokenizer.get_vocab()
        self._ids = set(self.vocabulary.values())
        added = content.get("added_tokens") or []
        self._special_ids = {token["id"] for token in added if token["special"]}
        self.markers: list[str] = [token["content"] for token in added if token["special"]]

    def encode(self, text: str) -> list[int]:
        """Returns the ids of a text, without a start or an end token.

        Some tokenizers put a space before a text, and their usual ids then may not decode to the
        text. In that case the ids of another spelling that does decode to it are returned, if any.
        """
        usual = self._usual.encode(text)
        if not self._bare_json:
            return usual
        spellings = itertools.chain([usual], self._other_spellings(text))
        return next((ids for ids in spellings if self.decode(ids) == text), usual)

    @property
    def adds_start(self) -> bool:
        """Whether the tokenizer.json, as other tools run it, puts the start token before a text."""
        return self._usual.special_prefix()[:1] == [self.start_id]

    def _other_spellings(self, text: str) -> Iterator[list[int]]:
        """Yields other ids that may decode to the text, made without the added space."""
        yield self._bare.encode(text)  # for a decoder that keeps the added space
        yield self._bare.encode(" " + text)  # Metaspace adds none to a leading space
        # Metaspace's decoder drops every space of the first token, so a lone space goes first.
        yield self._bare.encode(" ") + self._bare.encode(text)

    @functools.cached_property
    def _bare(self) -> "Pipeline":
        """The same tokenizer, except that it puts no space before a text."""
        return Pipeline(msgspec.json.decode(self._bare_json))

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text that the ids spell, including any special tokens."""
        # A readout may be padded past the vocabulary, and those rows spell nothing.
        known = [int(token) for token in ids if token in self._ids]
        return self._usual.tokenizer.decode(known, skip_special_tokens=False)

    def learned_ids(self) -> list[int]:
        """Returns the ids of all tokens except the special ones."""
        return sorted(self._ids - self._special_ids - {self.start_id, *self.end_ids})


class Pipeline:
    """A tokenizer that is built from the content of a tokenizer.json.

    It hides the differences between versions of the `tokenizers` library. It never truncates, pads
    or adds special tokens, and it encodes the spelling of a special token as ordinary text.

    The content may have one key of our own, "scores", which maps tokens to their scores. Its model
    then only splits a text into characters, and `ScoredMerges` merges those.
    """

    def __init__(self, content: dict[str, Any]) -> None:
        import tokenizers

        content = content | {"truncation": None, "padding": None}
        scores = content.pop("scores", None)
        self._merge = list if scores is None else ScoredMerges(content["model"]["vocab"], scores)
        if content["model"].get("dropout"):  # it is for training, and would make ids random
            content["model"] = content["model"] | {"dropout": None}
        self.tokenizer: Any = tokenizers.Tokenizer.from_str(msgspec.json.encode(content).decode())
        self._options = {"add_special_tokens": False}
        if hasattr(self.tokenizer, "compile"):  # from version 1.0
            self.tokenizer = self.tokenizer.compile()
            self._options["encode_special_tokens"] = True
        else:
            setattr(self.tokenizer, "encode_special_tokens", True)  # noqa: B010 (for mypy)

    def encode(self, text: str) -> list[int]:
        return self._merge(self.tokenizer.encode(text, **self._options).ids)

    def special_prefix(self) -> list[int]:
        """Returns the ids that `encode` would put before a text if it added special tokens."""
        plain = self.tokenizer.encode("a", **self._options).ids
        framed = self.tokenizer.encode("a", **self._options | {"add_special_tokens": True}).ids
        return list(itertools.takewhile(lambda token: token not in plain, framed))


def _without(types: tuple[str, ...], normalizer: dict[str, Any] | None) -> dict[str, Any] | None:
    """Returns a tokenizer.json's normalizer without its steps of the given types."""
    if normalizer is None or normalizer["type"] in types:
        return None
    if normalizer["type"] != "Sequence":
        return normalizer
    kept = filter(None, (_without(types, part) for part in normalizer["normalizers"]))
    return normalizer | {"normalizers": list(kept)}


def _without_prefix_space(step: Any) -> Any:
    """Returns a tokenizer.json's pre-tokenizer, changed so that it puts no space before a text."""
    match step:
        case {"type": "Sequence", "pretokenizers": parts}:
            return step | {"pretokenizers": [*map(_without_prefix_space, parts)]}
        case {"type": "ByteLevel"}:
            return step | {"add_prefix_space": False}
        case {"type": "Metaspace"}:
            current = {key: value for key, value in step.items() if key != "add_prefix_space"}
            return current | {"prepend_scheme": "never"}
    return step
