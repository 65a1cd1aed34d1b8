"""SentencePiece's way of merging characters into tokens, for a vocabulary that has only scores.

Any two neighbours may merge that spell a token together. The merge with the highest score comes
first, and of equal ones the leftmost. The `tokenizers` library cannot express such ties, because it
ranks all merges. Yet they are common: some converters give every token of a GGUF file one score.
"""

import itertools
from collections.abc import Mapping, Sequence

import sentencepiece

from sentspace_jax.errors import needs_extra


class ScoredMerges:
    """Merges the ids of single characters into the ids of longer tokens."""

    def __init__(self, vocabulary: Mapping[str, int], scores: Mapping[str, float]) -> None:
        """Prepares to merge the tokens that have `scores`, whose ids are in `vocabulary`."""
        with needs_extra("gguf"):
            from sentencepiece.sentencepiece_model_pb2 import ModelProto
        model = ModelProto()
        model.trainer_spec.model_type = model.trainer_spec.BPE
        model.normalizer_spec.add_dummy_prefix = False
        model.normalizer_spec.remove_extra_whitespaces = False
        tokens = [token for token in scores if "\0" not in token]  # which SentencePiece refuses
        for token in tokens:
            model.pieces.add(piece=token, score=scores[token])
        # SentencePiece insists on a piece for unknown characters, though it is given none here.
        model.pieces.add(piece="<unknown character>", type=ModelProto.SentencePiece.UNKNOWN)
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model.SerializeToString())
        self._ids = [vocabulary[token] for token in tokens]
        self._characters = {vocabulary[token]: token for token in tokens if len(token) == 1}

    def __call__(self, ids: Sequence[int]) -> list[int]:
        """Merges each run of characters. Other ids, as of bytes and special tokens, are kept."""
        merged: list[int] = []
        for are_characters, run in itertools.groupby(ids, self._characters.__contains__):
            if are_characters:
                text = "".join(self._characters[character] for character in run)
                merged += (self._ids[piece] for piece in self._processor.encode(text))
            else:
                merged += run
        return merged
