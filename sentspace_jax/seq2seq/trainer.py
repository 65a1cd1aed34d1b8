"""Training an encoder-decoder in either mode: text files in, a folder out, resumable."""

import dataclasses
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from sentspace_jax.base import PyTree
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.models.folder import save_model
from sentspace_jax.seq2seq import data, folder
from sentspace_jax.seq2seq.coordinates import kept_preconditioner
from sentspace_jax.seq2seq.networks import (
    Frozen,
    SentenceEncoder,
    Trained,
    in_plain_coordinates,
    translation_loss,
)
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike, as_paths
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import Reader, longest_sentence
from sentspace_jax.training.loop import Task, TrainingResult, optimize
from sentspace_jax.training.run_folder import RunFolder, deciding_settings
from sentspace_jax.training.settings import TrainingSettings, seq2seq_settings
from sentspace_jax.training.trainer import new_network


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
        that decoder's first state.
      dev: as many files again, for dev perplexity; by default some pairs are held out.
      stop_at: a step at which to save, export and return, leaving the schedule as it is.
      progress: whether to show a progress bar.
    """
    settings = settings or seq2seq_settings()
    files, dev = as_paths(files), None if dev is None else as_paths(dev)
    _check(files, dev, settings, frozen, stop_at)
    pairs = data.split_pairs(
        data.read_pairs(files), None if dev is None else data.read_pairs(dev), settings.sentences
    )
    identity = deciding_settings(settings) | _identity(pairs, len(files), frozen)
    output = Path(output)
    run = RunFolder(output)
    with run.in_use():
        resuming, preprocessing = run.holds(identity), Preprocessing(lowercase=settings.lowercase)

        def new_side(name: str, column: int) -> data.Side:
            texts = [preprocessing(pair[column]) for pair in pairs[0]]
            path = run.path / f"{name}.model"
            tokenizer = data.kept_tokenizer(path, texts, settings.vocab_size, resuming=resuming)
            return data.Side(Reader(tokenizer, preprocessing), tokenizer.vocab_size)

        target = new_side("target", 1) if frozen is None else _side_of(frozen)
        source = target if len(files) == 1 else new_side("source", 0)
        run.record(identity)
        task = _task(pairs, source, target, settings, frozen)
        if frozen is not None:
            network = frozen.model.network
            fixed = Frozen(network, frozen.injection, kept_preconditioner(run, frozen))
            task = task._replace(frozen=fixed, max_positions=network.max_positions)
        trained, result = optimize(task, settings, run.checkpoints, stop_at, progress)
        if frozen is not None:
            plain = in_plain_coordinates(trained.encoder, fixed.preconditioner)
            trained = trained.replace(encoder=plain)
        record = dataclasses.asdict(settings) | result._asdict()
        record["sentences"] = len(task.train.corpus)
        _export(output, trained, source, target, frozen, record)
    return result


def _check(
    files: Sequence[PathLike],
    dev: Sequence[PathLike] | None,
    settings: TrainingSettings,
    frozen: SentenceSpace | None,
    stop_at: int | None,
) -> None:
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
    if stop_at is not None:
        check_integer("stop_at", stop_at, 0)
    if jax.process_count() > 1:
        raise InputError("an encoder-decoder trains on the devices of one host")


def _identity(
    pairs: tuple[data.Pairs, data.Pairs], files: int, frozen: SentenceSpace | None
) -> dict[str, Any]:
    digests = (hashlib.sha256(json.dumps(part).encode()).hexdigest()[:16] for part in pairs)
    identity = {"files": files, **dict(zip(("training_text", "dev_text"), digests, strict=True))}
    if frozen is None:
        return identity
    return identity | {"frozen": frozen.model.fingerprint[:12], **frozen.described_injection}


def _side_of(space: SentenceSpace) -> data.Side:
    model = space.model
    return data.Side(Reader(model.tokenizer, model.preprocess), len(model.network.readout.bias))


def _task(
    pairs: tuple[data.Pairs, data.Pairs],
    source: data.Side,
    target: data.Side,
    settings: TrainingSettings,
    frozen: SentenceSpace | None,
) -> Task:
    most = longest_sentence(frozen.model, settings.max_tokens) if frozen else settings.max_tokens
    train, dev = (
        data.make_examples(part, chosen, source, target, most)
        for part, chosen in zip(("train", "dev"), pairs, strict=True)
    )
    decoder = None if frozen else new_network(train, target.vocab_size, settings)
    dim = frozen.dim if frozen else 2 * settings.units * settings.layers
    layout = SentenceEncoder(source.vocab_size, settings.units, settings.layers, dim)
    weights = layout.new_weights(jax.random.fold_in(jax.random.key(settings.seed), 1))
    return Task(Trained(weights, decoder, layout), translation_loss, train, dev)


def _export(
    output: Path,
    trained: Trained,
    source: data.Side,
    target: data.Side,
    frozen: SentenceSpace | None,
    record: dict[str, Any],
) -> None:
    decoder: PyTree = trained.decoder
    readers: PyTree = source.reader, target.reader
    if frozen is None:
        save_model(output / folder.DECODER, decoder, readers[1][0], preprocessing=readers[1][1])
    space = folder.own_decoder(output) if frozen is None else frozen
    folder.save(
        output,
        trained.layout,
        trained.encoder,
        source=None if source is target else readers[0],
        decoder=space.provenance,
        frozen=frozen is not None,
        training=record,
    )
