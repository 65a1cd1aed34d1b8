"""Training an encoder, with a decoder or for a frozen model: text files in, a folder out."""

import functools
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.preconditioner import Preconditioner
from sentspace_jax.fitting.preconditioner_cache import read_preconditioner, write_preconditioner
from sentspace_jax.models.configs import DECODER
from sentspace_jax.models.folder import save_model
from sentspace_jax.seq2seq.folder import own_decoder, save
from sentspace_jax.seq2seq.model import EncoderDecoder
from sentspace_jax.seq2seq.networks import Frozen, SentenceEncoder, Trained, translation_loss
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike, as_paths, atomic_write
from sentspace_jax.storage.records import digest
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import read_sentences
from sentspace_jax.text.reading.pairs import read_parallel
from sentspace_jax.text.sentences import Reader, longest_sentence
from sentspace_jax.text.subsets import reservoir_sample
from sentspace_jax.text.tokenizer import SentencePieceTokenizer
from sentspace_jax.training import data
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.language_model import new_network
from sentspace_jax.training.settings import TrainingSettings, seq2seq_settings
from sentspace_jax.training.trainer import Task, TrainingResult, run_training

logger = logging.getLogger(__name__)

Pairs = list[tuple[str, str]]


def train(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: TrainingSettings | None = None,
    *,
    frozen: SentenceSpace | None = None,
    dev: PathLike | Sequence[PathLike] | None = None,
    stop_at: int | None = None,
    progress: bool = False,
) -> TrainingResult:
    """Trains an encoder and writes its folder. The same call again resumes.

    Args:
      files: the sources and the targets, line by line; or one file, whose sentences are their
        own targets.
      output: the folder; its `training` subfolder holds the checkpoints.
      settings: from `make_settings`.
      frozen: the space whose z the encoder emits. Without it a decoder is trained too, and z is
        that decoder's initial state.
      dev: as many files again, for dev perplexity; by default some pairs are held out.
      stop_at: a step at which to save, export and return, leaving the schedule as it is.
      progress: whether to show a progress bar.
    """
    settings = settings or seq2seq_settings()
    files, dev = as_paths(files), None if dev is None else as_paths(dev)
    if len(files) not in (1, 2):
        raise InputError(f"give a source file and a target file, or one file, not {len(files)}")
    if dev is not None and len(dev) != len(files):
        raise InputError(f"dev takes as many files as training: {len(files)}, not {len(dev)}")
    if frozen is not None and not isinstance(frozen, SentenceSpace):
        raise InputError(f"frozen takes a space, as from load, not {frozen!r:.60}")
    if settings.byte_noise:
        raise InputError("an encoder-decoder takes no byte_noise: use seq2seq.make_settings")
    if settings.lowercase and frozen is not None and len(files) == 1:
        raise InputError("this encoder reads text as its frozen model does, so it cannot lowercase")
    if jax.process_count() > 1:
        raise InputError("an encoder-decoder trains on the devices of one host")

    pairs, dev_pairs = _read_pairs(files), _read_pairs(dev) if dev else []
    count = data.subset_size(settings.sentences, len(pairs), "pair")
    if count == settings.sentences:
        pairs = reservoir_sample(pairs, count, seed=0)[0]
    if dev is None:
        pairs = list(data.hold_out(pairs, count, dev_pairs, "pair"))
    texts = {"training_text": digest(pairs, 16), "dev_text": digest(dev_pairs, 16)}
    identity = {"files": len(files), **texts}
    if frozen:
        identity |= {"frozen": frozen.model.fingerprint[:12], **frozen.provenance.injection}
    make_task = functools.partial(_make_task, pairs, dev_pairs, len(files) == 2, settings, frozen)
    return run_training(make_task, identity, Path(output), settings, stop_at, progress)


def _read_pairs(files: Sequence[PathLike]) -> Pairs:
    if len(files) == 2:
        return [(source.text, target.text) for source, target in read_parallel(*files)]
    return [(text, text) for text in read_sentences(files[0])]


def _make_task(
    pairs: Pairs,
    dev_pairs: Pairs,
    parallel: bool,
    settings: TrainingSettings,
    frozen: SentenceSpace | None,
    folder: Path,
    resuming: bool,
) -> Task:
    preprocessing, max_tokens = Preprocessing(lowercase=settings.lowercase), settings.max_tokens

    def kept_tokenizer(path: Path, column: int) -> SentencePieceTokenizer:
        if not (resuming and path.exists()):
            texts = (preprocessing(pair[column]) for pair in pairs)
            sample = reservoir_sample(texts, data.TOKENIZER_SENTENCES, seed=0)[0]
            with atomic_write(path) as file:
                file.write(data.learn_tokenizer(sample, settings.vocab_size).serialized)
        return SentencePieceTokenizer.from_file(path)

    if frozen:
        network, dim = frozen.model.network, frozen.dim
        target = Reader(frozen.model.tokenizer, frozen.model.preprocess)
        target_size, positions = len(network.readout.bias), network.max_positions
        max_tokens = longest_sentence(frozen.model, max_tokens)
    else:
        tokenizer = kept_tokenizer(folder / "target.model", 1)
        target, dim = Reader(tokenizer, preprocessing), 2 * settings.units * settings.layers
        target_size, positions = tokenizer.vocab_size, None
    source_tokenizer, source, source_size = None, target, target_size
    if parallel:
        source_tokenizer = kept_tokenizer(folder / "source.model", 0)
        source, source_size = Reader(source_tokenizer, preprocessing), source_tokenizer.vocab_size
    train = _corpus(pairs, source, target, max_tokens, "train pair")
    dev = _corpus(dev_pairs, source, target, max_tokens, "dev pair")

    layout = SentenceEncoder(source_size, settings.units, settings.layers, dim)
    encoder = layout.new_weights(jax.random.fold_in(jax.random.key(settings.seed), 1))
    decoder = None if frozen else new_network(train, target_size, settings)
    fixed = frozen and Frozen(network, frozen.injection, kept_preconditioner(folder, frozen))

    def export(trained: PyTree, notes: dict[str, Any]) -> None:
        output, weights = folder.parent, trained.encoder
        if fixed:  # the preconditioner is linear, so it folds into the last layer
            weights = weights | {"output": jax.tree.map(fixed.preconditioner, weights["output"])}
        else:
            save_model(output / DECODER, trained.decoder, tokenizer, preprocessing=preprocessing)
        model = EncoderDecoder(frozen or own_decoder(output), source, layout, weights)
        save(output, model, source_tokenizer, preprocessing, frozen=bool(frozen), training=notes)

    initial = Trained(encoder, decoder, layout)
    return Task(train, dev, initial, translation_loss, export, fixed, positions)


def _corpus(
    pairs: Pairs, source: Reader, target: Reader, max_tokens: int, unit: str
) -> data.Corpus:
    def ids(reader: Reader, text: str) -> list[int]:
        return reader.tokenizer.encode(reader.preprocess(text))

    def flatten(rows: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        return np.fromiter(itertools.chain(*rows), np.int32), np.cumsum([0, *map(len, rows)])

    both = ((ids(source, one), ids(target, other)) for one, other in pairs)
    kept = data.drop_long(both, lambda pair: max(map(len, pair)), max_tokens, unit)
    sources, targets = map(flatten, zip(*kept, strict=True))
    return data.Corpus(target.tokenizer, *targets, data.Corpus(source.tokenizer, *sources))


def kept_preconditioner(folder: Path, space: SentenceSpace) -> Preconditioner:
    """The one that a run's checkpoints were trained in. A new run takes the space's.

    Measuring it again can give another: on other hardware, or in a later release.
    """
    path, steps = folder / "preconditioner.safetensors", Checkpoints(folder / "checkpoints").steps()
    if not (steps and path.exists()):
        if steps:  # 0.1.0 stored none
            logger.info(f"{folder} holds no preconditioner: measuring it again, to keep")
        write_preconditioner(path, space.preconditioner)
    if stored := read_preconditioner(path):
        return stored
    raise InputError(f"{path} is damaged; restore it, or remove it to have it measured again")
