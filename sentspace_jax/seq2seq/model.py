"""A trained encoder with its decoder: states, vectors, translations and BLEU."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax.base import PyTree, Tokens
from sentspace_jax.decoding.beam import check_length_penalty
from sentspace_jax.engine.batching import by_length, map_batches
from sentspace_jax.errors import InputError, check_seed
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.limits import DEFAULT_TRANSLATION_BEAM, MAX_TOKENS
from sentspace_jax.seq2seq.networks import SentenceEncoder
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.text.bleu import bleu_for
from sentspace_jax.text.padding import pad_for
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import (
    Reader,
    Texts,
    as_texts,
    check_lengths,
    read_ids,
    tokenize as tokenize_texts,
)


class Bleu(NamedTuple):
    """sacrebleu's corpus BLEU, under the tokenizer that the signature names."""

    bleu: float
    shuffled: float  # the control: each reference against another source's translation
    signature: str
    translations: list[str]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EncoderDecoder:
    """`seq2seq.load` makes one. Called with texts it gives their z, so it serves as an `init`."""

    space: SentenceSpace  # the decoder
    reader: Reader  # of sources
    layout: SentenceEncoder
    weights: PyTree

    def __repr__(self) -> str:
        return f"<EncoderDecoder: into {self.space.model.name}, dim {self.space.dim}>"

    @property
    def provenance(self) -> Provenance:
        """The space that its vectors belong to."""
        return self.space.provenance

    def __call__(self, texts: Texts) -> np.ndarray:
        """z [N, dim], in one pass."""
        return self._encode(texts)[1]

    def states(self, texts: Texts) -> np.ndarray:
        """[N, 4 x units]: the encoder's last cell and hidden state in each direction."""
        return self._encode(texts)[0]

    def translate(
        self,
        texts: Texts,
        *,
        beam: int = DEFAULT_TRANSLATION_BEAM,
        length_penalty: float = 0.0,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """What the decoder says under each text's z. `length_penalty` is that of `generate`."""
        check_length_penalty(length_penalty)
        options: dict[str, Any] = {"beam": beam, "max_tokens": max_tokens, "progress": progress}
        if not length_penalty:
            return self.space.decode(self(texts), **options)
        found = self.space.generate(
            None, self(texts), length_penalty=length_penalty, clean=False, **options
        )
        return [one.text for one in found]

    def score(
        self,
        sources: Texts,
        references: Texts,
        *,
        beam: int = DEFAULT_TRANSLATION_BEAM,
        length_penalty: float = 0.0,
        max_tokens: int | None = None,
        seed: int = 0,
        tokenize: str | None = None,
        progress: bool = False,
    ) -> Bleu:
        """Translates and scores. References get the decoder's preprocessing, as targets did.

        `tokenize` is sacrebleu's; by default it suits the references' script.
        """
        check_seed("seed", seed)
        sources, references = as_texts(sources), as_texts(references)
        if len(sources) != len(references) or not sources:
            raise InputError(f"got {len(sources):,} sources for {len(references):,} references")
        wanted = [one.text for one in tokenize_texts(self.space.model, references)]
        preprocess, metric = self.space.model.preprocess, bleu_for(wanted, tokenize)
        found = self.translate(
            sources,
            beam=beam,
            length_penalty=length_penalty,
            max_tokens=max_tokens,
            progress=progress,
        )
        # Neighbours in a random cycle, so that no reference meets its own source.
        cycle = np.random.RandomState(seed).permutation(len(found))
        others = [found[row] for row in np.roll(cycle, 1)], [[wanted[row] for row in cycle]]
        scores = metric.corpus_score(found, [wanted]).score, metric.corpus_score(*others).score
        signature = str(metric.get_signature())
        if isinstance(preprocess, Preprocessing):
            signature = signature.replace("case:mixed", "case:lc", preprocess.lowercase)
            signature += "|references:moses" * preprocess.moses
        return Bleu(*scores, signature, found)

    def _encode(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        reader, layout, plan = self.reader, self.layout, self.space.plan
        sentences = read_ids(reader, layout.vocab_size, as_texts(texts))
        check_lengths(self.space.model, sentences, MAX_TOKENS)
        states = np.zeros((len(sentences), 4 * layout.units), np.float32)
        z = np.zeros((len(sentences), layout.dim), np.float32)

        def lay_out(rows: Sequence[int]) -> tuple[Tokens]:
            ids = [sentences[row].ids for row in rows]
            return (pad_for(reader.tokenizer, ids, plan.bucket(len(ids[0]) + 1)),)

        groups = by_length((len(one.ids) + 1 for one in sentences), plan)
        found = map_batches(_apply, (self.weights,), groups, lay_out, plan, layout=layout)
        for row, both in found:
            states[row], z[row] = both
        return states, z


@full_precision
def _apply(weights: PyTree, tokens: Tokens, *, layout: SentenceEncoder) -> PyTree:
    return layout.apply({"params": weights}, tokens)
