"""A trained encoder with its decoder (states, vectors, translations, BLEU), and its folder."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import jax
import msgspec
import numpy as np
import sacrebleu
from flax.traverse_util import flatten_dict, unflatten_dict

from sentspace_jax.base import LanguageModel, PyTree, Tokens
from sentspace_jax.errors import InputError, check_seed
from sentspace_jax.models.folder import lstm_parts, read_model
from sentspace_jax.runtime.batching import by_length, map_batches, pad_for
from sentspace_jax.runtime.limits import DEFAULT_TRANSLATION_BEAM, MAX_TOKENS
from sentspace_jax.runtime.precision import full_precision
from sentspace_jax.seq2seq.networks import InitialStateDecoder, SentenceEncoder
from sentspace_jax.space import SentenceSpace, load_recorded
from sentspace_jax.storage import records
from sentspace_jax.storage.files import MODEL_FILES, PathLike, atomic_write
from sentspace_jax.storage.provenance import ENCODER, Provenance
from sentspace_jax.storage.tensors import fingerprint, read_tensors, write_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import Reader, Sentence, as_texts, check_lengths
from sentspace_jax.text.tokenizer import SentencePieceTokenizer

DECODER = "decoder"
_CONFIG, _WEIGHTS, _TOKENIZER = MODEL_FILES


class Bleu(NamedTuple):
    """sacrebleu's corpus BLEU, with its default settings."""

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

    def __call__(self, texts: str | Iterable[str]) -> np.ndarray:
        """z [N, dim], in one pass."""
        return self._encode(texts)[1]

    def states(self, texts: str | Iterable[str]) -> np.ndarray:
        """[N, 4 x units]: the encoder's last cell and hidden state in each direction."""
        return self._encode(texts)[0]

    def translate(
        self,
        texts: str | Iterable[str],
        *,
        beam: int = DEFAULT_TRANSLATION_BEAM,
        max_tokens: int | None = None,
        progress: bool = False,
    ) -> list[str]:
        """What the decoder says under each text's z."""
        return self.space.decode(self(texts), beam=beam, max_tokens=max_tokens, progress=progress)

    def score(
        self,
        sources: Iterable[str],
        references: Iterable[str],
        *,
        beam: int = DEFAULT_TRANSLATION_BEAM,
        max_tokens: int | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> Bleu:
        """Translates and scores. References get the decoder's preprocessing, as targets did."""
        check_seed("seed", seed)
        sources, references = as_texts(sources), as_texts(references)
        if len(sources) != len(references) or not sources:
            raise InputError(f"got {len(sources):,} sources for {len(references):,} references")
        found = self.translate(sources, beam=beam, max_tokens=max_tokens, progress=progress)
        preprocess, metric = self.space.model.preprocess, sacrebleu.BLEU(force=True)
        wanted = list(map(preprocess, references))
        # Neighbours in a random cycle, so that no reference meets its own source.
        cycle = np.random.RandomState(seed).permutation(len(found))
        others = [found[row] for row in np.roll(cycle, 1)], [[wanted[row] for row in cycle]]
        scores = metric.corpus_score(found, [wanted]).score, metric.corpus_score(*others).score
        signature = str(metric.get_signature())
        if isinstance(preprocess, Preprocessing):
            signature = signature.replace("case:mixed", "case:lc", preprocess.lowercase)
            signature += "|references:moses" * preprocess.moses
        return Bleu(*scores, signature, found)

    def _encode(self, texts: str | Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        reader, layout, plan = self.reader, self.layout, self.space.plan
        sentences = [
            Sentence(row, text, np.array(reader.tokenizer.encode(text), np.int32))
            for row, text in enumerate(map(reader.preprocess, as_texts(texts)))
        ]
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


class _Config(msgspec.Struct):
    """The encoder's config.json."""

    architecture: str
    vocab_size: Annotated[int, msgspec.Meta(ge=1, le=1 << 24)]
    units: Annotated[int, msgspec.Meta(ge=1, le=1 << 16)]
    layers: Annotated[int, msgspec.Meta(ge=1, le=1000)]
    dim: Annotated[int, msgspec.Meta(ge=1, le=1 << 20)]
    checksum: str
    preprocessing: Any  # None where the encoder reads text as its decoder does
    frozen: bool
    decoder: dict[str, Any]  # a `Provenance`
    training: Any = None  # for people to read


def save(
    folder: Path,
    model: EncoderDecoder,
    tokenizer: SentencePieceTokenizer | None,
    preprocessing: Preprocessing,
    *,
    frozen: bool,
    training: dict[str, Any],
) -> None:
    """Writes all but `decoder/`. Without `tokenizer`, the encoder shares its decoder's."""
    tensors, layout = flatten_dict(jax.device_get(model.weights), sep="."), model.layout
    write_tensors(folder / _WEIGHTS, tensors)
    if tokenizer:
        with atomic_write(folder / _TOKENIZER) as file:
            file.write(tokenizer.serialized)
    checksum = fingerprint(tensors, tokenizer.serialized if tokenizer else b"")
    sizes = layout.vocab_size, layout.units, layout.layers, layout.dim
    decoder, steps = model.provenance._asdict(), preprocessing if tokenizer else None
    config = _Config("seq2seq", *sizes, checksum, steps, frozen, decoder, training)
    records.write_record(folder / _CONFIG, msgspec.to_builtins(config))


def load(folder: PathLike, model: PathLike | LanguageModel | None = None) -> EncoderDecoder:
    """What `seq2seq.train` wrote. Give `model` if a frozen decoder's folder has moved."""
    folder = Path(folder).expanduser()
    path = folder / _CONFIG
    if not path.is_file() or records.read_json(path).get("architecture") != "seq2seq":
        raise InputError(f"{folder} is not a folder that sentspace seq2seq train wrote")
    config = records.validated(records.read_record(path), _Config, path)
    fields = [config.decoder.get(name) for name in Provenance._fields]
    recorded = records.validated(fields, Provenance, f"{path}: the record of which decoder to use")

    layout = SentenceEncoder(config.vocab_size, config.units, config.layers, config.dim)
    like = flatten_dict(jax.eval_shape(layout.new_weights, jax.random.key(0)), sep=".")
    tensors, _ = read_tensors(folder / _WEIGHTS, {name: leaf.shape for name, leaf in like.items()})
    shared = config.preprocessing is None
    tokenizer = None if shared else SentencePieceTokenizer.from_file(folder / _TOKENIZER)
    if fingerprint(tensors, tokenizer.serialized if tokenizer else b"") != config.checksum:
        raise InputError(f"{folder} is damaged: its files fail the checksum in {_CONFIG}")

    if config.frozen:
        space = load_recorded(recorded, model, ENCODER)
    elif model is None:
        space = own_decoder(folder)
        recorded.check(space.provenance, ENCODER)
    else:
        raise InputError(f"{folder} was trained with a decoder of its own, not for a frozen model")
    reader = Reader(space.model.tokenizer, space.model.preprocess)
    if tokenizer:
        reader = Reader(tokenizer, Preprocessing.from_config(config.preprocessing, path))
    return EncoderDecoder(space, reader, layout, jax.device_put(unflatten_dict(tensors, sep=".")))


def own_decoder(folder: Path) -> SentenceSpace:
    """The space of a decoder that was trained with its encoder."""
    plain = read_model(folder / DECODER, str((folder / DECODER).resolve()))
    network = InitialStateDecoder(lstm_parts(plain).network)
    # The same weights take z differently as a plain model folder. Files hold this hash.
    digest = hashlib.sha256(f"started {plain.fingerprint}".encode()).hexdigest()
    return SentenceSpace(dataclasses.replace(plain, network=network, fingerprint=digest))
