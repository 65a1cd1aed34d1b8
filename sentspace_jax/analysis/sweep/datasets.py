"""The sentences of a sweep: a sample of a file, and the two controls made from one."""

import dataclasses
import logging
import random
from collections.abc import Iterator

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.corpus.documents import read_documents
from sentspace_jax.corpus.markup import markup_format
from sentspace_jax.errors import InputError, check_choice, check_integer, check_seed
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.pretrained_tokenizer import PretrainedTokenizer
from sentspace_jax.text.reading import TextFile, iter_sentences
from sentspace_jax.text.reading.lines import iter_raw_lines, look_ahead
from sentspace_jax.text.sentences import Sentence, tokenize
from sentspace_jax.text.subsets import reservoir_sample
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

logger = logging.getLogger(__name__)

KINDS = ("text", "shuffled", "random")
# Sentences drawn for each one wanted, so that enough remain under the length cap.
_OVERSAMPLING = 20


@dataclasses.dataclass(frozen=True)
class Dataset:
    """A random sample of a file's sentences.

    Attributes:
      path: a file of sentences, or IWSLT's XML.
      count: how many sentences, among those within the sweep's length cap.
      kind: "text"; "shuffled", the same sentences with their words in random order; or "random",
        as many tokens as each has, drawn uniformly from the vocabulary.
      seed: decides the sample and the controls.
    """

    path: PathLike
    count: int = 100
    kind: str = "text"
    seed: int = 0

    def __post_init__(self) -> None:
        check_integer("count", self.count, 1)
        check_choice("kind", self.kind, KINDS)
        check_seed("seed", self.seed)
        if TextFile.of(self.path).is_standard_input:
            raise InputError("a sweep reads its text for each model, so it needs files")

    def sentences(self, model: LanguageModel, max_tokens: int) -> list[Sentence]:
        """The sample, as this model tokenizes it. A larger `count` only adds to its end."""
        drawn = reservoir_sample(self._texts(), _OVERSAMPLING * self.count, self.seed)[0]
        fitting = (one for one in tokenize(model, drawn) if 0 < len(one.ids) <= max_tokens)
        chosen = [one._replace(row=row) for row, one in zip(range(self.count), fitting)]  # noqa: B905
        if not chosen:
            raise InputError(f"no sentence drawn from {self.path} has {max_tokens} tokens or fewer")
        if len(chosen) < self.count:
            logger.warning(f"{self.path} gives {len(chosen):,} sentences, not {self.count:,}")
        if self.kind == "shuffled":
            return [_shuffled(model, one, self.seed) for one in chosen]
        if self.kind == "random":
            vocabulary = _ordinary_ids(model)
            return [_random(model, one, vocabulary, self.seed) for one in chosen]
        return chosen

    def _texts(self) -> Iterator[str]:
        file = TextFile.of(self.path)
        if file.format != "auto" or markup_format(look_ahead(iter_raw_lines(file))[0]) != "iwslt":
            yield from (line.text for line in iter_sentences(file))
            return
        for document in read_documents(file):
            if document.fault:
                raise InputError(f"{self.path}, line {document.line}: {document.fault}")
            yield from document.paragraphs


def _shuffled(model: LanguageModel, sentence: Sentence, seed: int) -> Sentence:
    words = sentence.text.split(" ")
    random.Random(f"{seed} {sentence.text}").shuffle(words)
    text = " ".join(words)
    return Sentence(sentence.row, text, np.array(model.tokenizer.encode(text), np.int32))


def _ordinary_ids(model: LanguageModel) -> np.ndarray:
    """The paper's vocabulary has no byte pieces, and a run of random bytes is no text."""
    if isinstance(model.tokenizer, SentencePieceTokenizer | PretrainedTokenizer):
        return np.array(model.tokenizer.learned_ids())
    specials = [model.tokenizer.start_id, *model.tokenizer.end_ids]
    return np.setdiff1d(np.arange(len(model.network.readout.bias)), specials)


def _random(model: LanguageModel, like: Sentence, vocabulary: np.ndarray, seed: int) -> Sentence:
    ids = np.random.RandomState([seed, like.row]).choice(vocabulary, len(like.ids)).astype(np.int32)
    return Sentence(like.row, model.tokenizer.decode(ids.tolist()), ids)
