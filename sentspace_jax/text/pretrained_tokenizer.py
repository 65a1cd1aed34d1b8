"""A pretrained model's tokenizer.json, set up to give text back unchanged."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.records import read_json

_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")


class PretrainedTokenizer:
    """A `base.Tokenizer`. A special token that is spelled out in a text stays text."""

    def __init__(self, path: Path, *, start_id: int, end_ids: tuple[int, ...]) -> None:
        with needs_extra("transformers"):
            import tokenizers
        self.start_id, self.end_ids = start_id, end_ids
        content = read_json(path) | {"truncation": None, "padding": None}
        try:
            content["normalizer"] = _without_unicode_forms(content.get("normalizer"))
            self._tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(content))
            self._options = {"add_special_tokens": False}
            if hasattr(self._tokenizer, "compile"):  # from version 1.0
                self._tokenizer = self._tokenizer.compile()
                self._options["encode_special_tokens"] = True
            else:
                setattr(self._tokenizer, "encode_special_tokens", True)  # noqa: B010 (for mypy)
        except Exception as error:  # the library raises a bare Exception
            raise InputError(f"{path} is damaged or is not a tokenizer: {error}") from error
        self.vocabulary: dict[str, int] = self._tokenizer.get_vocab()
        self._ids = set(self.vocabulary.values())
        added = content.get("added_tokens") or []
        self._special_ids = {token["id"] for token in added if token["special"]}

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, **self._options).ids)

    def decode(self, ids: Sequence[int]) -> str:
        # A readout may be padded past the vocabulary, and those rows spell nothing.
        known = [int(token) for token in ids if token in self._ids]
        return self._tokenizer.decode(known, skip_special_tokens=False)

    def learned_ids(self) -> list[int]:
        """The ids of all but the special tokens."""
        return sorted(self._ids - self._special_ids - {self.start_id, *self.end_ids})


def _without_unicode_forms(normalizer: dict[str, Any] | None) -> dict[str, Any] | None:
    """They do nothing but lose the difference between two spellings."""
    if normalizer is None or normalizer["type"] in _UNICODE_FORMS:
        return None
    if normalizer["type"] != "Sequence":
        return normalizer
    kept = filter(None, map(_without_unicode_forms, normalizer["normalizers"]))
    return normalizer | {"normalizers": list(kept)}
