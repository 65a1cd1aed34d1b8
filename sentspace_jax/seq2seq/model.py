"""A trained encoder with its decoder, which encodes, translates and scores texts."""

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
from sentspace_jax.text.display import counted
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
    """The corpus BLEU of an encoder-decoder's translations, as sacrebleu computes it.

    Attributes:
        bleu: The score, from 0 to 100.
        shuffled: A control: the score when each reference is compared with the translation of
            another source. A model that ignores its source gets about the same `bleu`.
        signature: sacrebleu's record of its settings, including its tokenizer.
        translations: The translation of each source.
    """

    bleu: float
    shuffled: float
    signature: str
    translations: list[str]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EncoderDecoder:
    """A trained encoder, which maps texts to vectors, and the decoder that says those vectors.

    `seq2seq.load` makes one. Calling it with texts returns their vectors, so it can be passed to
    `SentenceSpace.encode` as `init`.

    Attributes:
        space: The decoder, as a sentence space.
        reader: The tokenizer and the preprocessing of the source texts.
        layout: The encoder's Flax module, which holds its sizes.
        weights: The encoder's parameters.
    """

    space: SentenceSpace
    reader: Reader
    layout: SentenceEncoder
    weights: PyTree

    def __repr__(self) -> str:
        return f"<EncoderDecoder: into {self.space.model.name}, dim {self.space.dim}>"

    @property
    def provenance(self) -> Provenance:
        """The identity of the space to which the encoder's vectors belong."""
        return self.space.provenance

    def __call__(self, texts: Texts) -> np.ndarray:
        """Computes the vector z of each text, in one pass of the encoder and without a fit.

        Args:
            texts: The N source texts.

        Returns:
            A float32 array of shape [N, dim].
        """
        return self._encode(texts)[1]

    def states(self, texts: Texts) -> np.ndarray:
        """Computes the encoder's final state for each text, from which z is a linear map.

        Args:
            texts: The N source texts.

        Returns:
            A float32 array of shape [N, 4 * units]. It holds the top layer's last cell state and
            hidden state in each of the two directions, each after layer normalisation.
        """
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
        """Encodes each text, and decodes its vector by beam search.

        Args:
            texts: The source texts.
            beam: The width of the search.
            length_penalty: An exponent from 0 to 5. Hypotheses are ranked by their log-probability
                divided by their length to this power, so a larger value favours longer texts.
            max_tokens: The largest number of tokens in a translation, or None for the default of
                `SentenceSpace.decode`.
            progress: Whether to show a progress bar.

        Returns:
            The translation of each text.
        """
        check_length_penalty(length_penalty)
        options: dict[str, Any] = {"beam": beam, "max_tokens": max_tokens, "progress": progress}
        if not length_penalty:
            return self.space.decode(self(texts), **options)
        found = self.space.generate(
            None, self(texts), length_penalty=length_penalty, clean=False, **options
        )
        return [generated.text for generated in found]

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
        """Translates the sources, and scores the translations against references by BLEU.

        The references get the decoder's preprocessing, as the targets did in training.

        Args:
            sources: The source texts.
            references: One reference translation for each source.
            beam: The width of the search, as in `translate`.
            length_penalty: The preference for longer translations, as in `translate`.
            max_tokens: The largest number of tokens in a translation, as in `translate`.
            seed: The seed of the shuffled control.
            tokenize: The name of one of sacrebleu's tokenizers. By default it is chosen to suit the
                script of the references.
            progress: Whether to show a progress bar.

        Returns:
            The score, its control, sacrebleu's signature and the translations.

        Raises:
            InputError: If there are no sources, or not as many references as sources.
        """
        check_seed("seed", seed)
        sources = as_texts(sources)
        references = as_texts(references)
        if len(sources) != len(references) or not sources:
            raise InputError(
                f"got {counted(len(sources), 'source')} for {counted(len(references), 'reference')}"
            )
        wanted = [sentence.text for sentence in tokenize_texts(self.space.model, references)]
        metric = bleu_for(wanted, tokenize)
        found = self.translate(
            sources,
            beam=beam,
            length_penalty=length_penalty,
            max_tokens=max_tokens,
            progress=progress,
        )
        # The control pairs neighbours in a random cycle, so no reference meets its own source.
        cycle = np.random.RandomState(seed).permutation(len(found))
        other_translations = [found[row] for row in np.roll(cycle, 1)]
        cycled_references = [wanted[row] for row in cycle]
        bleu = metric.corpus_score(found, [wanted]).score
        shuffled = metric.corpus_score(other_translations, [cycled_references]).score
        signature = str(metric.get_signature())
        preprocess = self.space.model.preprocess
        if isinstance(preprocess, Preprocessing):
            if preprocess.lowercase:
                signature = signature.replace("case:mixed", "case:lc", 1)
            if preprocess.moses:
                signature += "|references:moses"
        return Bleu(bleu, shuffled, signature, found)

    def _encode(self, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
        """Returns the states [N, 4 * units] and the vectors [N, dim] of the texts."""
        reader = self.reader
        layout = self.layout
        plan = self.space.plan
        sentences = read_ids(reader, layout.vocab_size, as_texts(texts))
        check_lengths(self.space.model, sentences, MAX_TOKENS)
        states = np.zeros((len(sentences), 4 * layout.units), np.float32)
        z = np.zeros((len(sentences), layout.dim), np.float32)

        def lay_out(rows: Sequence[int]) -> tuple[Tokens]:
            ids = [sentences[row].ids for row in rows]
            return (pad_for(reader.tokenizer, ids, plan.bucket(len(ids[0]) + 1)),)

        groups = by_length((len(sentence.ids) + 1 for sentence in sentences), plan)
        found = map_batches(_apply, (self.weights,), groups, lay_out, plan, layout=layout)
        for row, both in found:
            states[row], z[row] = both
        return states, z


@full_precision
def _apply(weights: PyTree, tokens: Tokens, *, layout: SentenceEncoder) -> PyTree:
    return layout.apply({"params": weights}, tokens)
