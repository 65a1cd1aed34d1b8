"""Trains an encoder from text files, either together with a decoder or for a frozen model."""

import functools
import itertools
from collections.abc import Sequence

import jax
import numpy as np

from sentspace_jax.engine.cache.preconditioners import read_preconditioner, write_preconditioner
from sentspace_jax.errors import InputError
from sentspace_jax.seq2seq.export import EncoderExport
from sentspace_jax.seq2seq.networks import Frozen, SentenceEncoder, Trained, translation_loss
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike, as_paths
from sentspace_jax.storage.records import digest
from sentspace_jax.storage.tensors import fingerprint
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import read_sentences
from sentspace_jax.text.reading.pairs import read_parallel
from sentspace_jax.text.sentences import Reader, longest_sentence
from sentspace_jax.text.subsets import reservoir_sample
from sentspace_jax.text.tokenizer import SentencePieceTokenizer
from sentspace_jax.training import data
from sentspace_jax.training.kept_files import TOKENIZER_FORMAT, FileFormat, KeptFiles
from sentspace_jax.training.language_model import new_network
from sentspace_jax.training.loop import Task
from sentspace_jax.training.run_folder import Notes, model_input
from sentspace_jax.training.settings import TrainingSettings, seq2seq_settings
from sentspace_jax.training.trainer import TrainingJob, TrainingResult, run_training

_PRECONDITIONER = "preconditioner.safetensors"
_PRECONDITIONER_FORMAT = FileFormat(
    read=read_preconditioner,
    write=write_preconditioner,
    checksum=lambda preconditioner: fingerprint(vars(preconditioner)),
)

Pairs = list[tuple[str, str]]


def train(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: TrainingSettings | None = None,
    *,
    frozen: SentenceSpace | None = None,
    dev: PathLike | Sequence[PathLike] | None = None,
    stop_at: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> TrainingResult:
    """Trains an encoder, and writes a folder that `seq2seq.load` reads.

    Calling it again with the same arguments resumes the run, or finds that it has finished.

    Args:
        files: A file of sources and a file of targets, which correspond line by line. With a single
            file, each sentence is its own target.
        output: The folder to write. Its `training` subfolder holds the checkpoints, but no text.
        settings: The sizes and the schedule, from `make_settings`.
        frozen: The space whose vectors the encoder learns to emit. Without it, a decoder is trained
            too, and z is that decoder's initial state.
        dev: The files on which perplexity is measured, as many as in `files`. By default some of
            the training pairs are held out.
        stop_at: A step at which to save, export and return. It does not change the schedule.
        overwrite: Whether `output` may hold other files, or the checkpoints of another run, which
            are then replaced. An input, a model or an encoder is never replaced.
        progress: Whether to show a progress bar.

    Returns:
        The state of the run, including its `step`, `total_steps` and `dev_perplexity`.

    Raises:
        InputError: If the files or the settings cannot be used, or the output may not be written.
    """
    settings = settings or seq2seq_settings()
    files = as_paths(files)
    dev = None if dev is None else as_paths(dev)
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

    pairs = _read_pairs(files)
    dev_pairs = _read_pairs(dev) if dev else []
    count = data.subset_size(settings.sentences, len(pairs), "pair")
    if count == settings.sentences:
        pairs = reservoir_sample(pairs, count, seed=0)[0]
    if dev is None:
        pairs = list(data.hold_out(pairs, count, dev_pairs, "pair"))
    texts = {"training_text": digest(pairs, 16), "dev_text": digest(dev_pairs, 16)}
    identity = {"files": len(files), **texts}
    if frozen:
        identity |= {"frozen": frozen.model.fingerprint[:12], **frozen.provenance.injection}
    export = EncoderExport(frozen, parallel=len(files) == 2)
    job = TrainingJob(
        settings=settings,
        identity=identity,
        inputs=[*files, *(dev or []), model_input(frozen.model) if frozen else None],
        export_format=export,
        make_task=functools.partial(_make_task, pairs, dev_pairs, settings, export),
    )
    return run_training(job, output, stop_at=stop_at, overwrite=overwrite, progress=progress)


def _read_pairs(files: Sequence[PathLike]) -> Pairs:
    if len(files) == 2:
        return [(source.text, target.text) for source, target in read_parallel(*files)]
    return [(text, text) for text in read_sentences(files[0])]


def _make_task(
    pairs: Pairs,
    dev_pairs: Pairs,
    settings: TrainingSettings,
    export: EncoderExport,
    kept: KeptFiles,
) -> Task:
    """Prepares the tokenizers, token ids, initial weights and writer for the training loop."""
    preprocessing = Preprocessing(lowercase=settings.lowercase)
    max_tokens = settings.max_tokens
    frozen = export.frozen
    tokenizers: dict[str, SentencePieceTokenizer] = {}

    def own_reader(side: str, column: int) -> tuple[Reader, int]:
        """Learns a tokenizer from one side's texts, and returns its reader and vocabulary size."""

        def learn() -> SentencePieceTokenizer:
            texts = (preprocessing(pair[column]) for pair in pairs)
            sample, _ = reservoir_sample(texts, data.TOKENIZER_SENTENCES, seed=0)
            return data.learn_tokenizer(sample, settings.vocab_size)

        tokenizers[side] = kept.get(f"{side}.model", TOKENIZER_FORMAT, learn)
        return Reader(tokenizers[side], preprocessing), tokenizers[side].vocab_size

    if frozen:
        network = frozen.model.network
        dim = frozen.dim
        target = Reader(frozen.model.tokenizer, frozen.model.preprocess)
        target_size = len(network.readout.bias)
        positions = network.max_positions
        max_tokens = longest_sentence(frozen.model, max_tokens)
    else:
        target, target_size = own_reader("target", 1)
        dim = 2 * settings.units * settings.layers
        positions = None
    source, source_size = own_reader("source", 0) if export.parallel else (target, target_size)
    train = _corpus(pairs, source, target, max_tokens, "train pair")
    dev = _corpus(dev_pairs, source, target, max_tokens, "dev pair")

    layout = SentenceEncoder(source_size, settings.units, settings.layers, dim)
    encoder = layout.new_weights(jax.random.fold_in(jax.random.key(settings.seed), 1))
    decoder = None
    fixed = None
    if frozen:
        # The checkpoints are in the preconditioner's coordinates, so it is saved with them: other
        # hardware might measure a different one.
        preconditioner = kept.get(
            _PRECONDITIONER, _PRECONDITIONER_FORMAT, lambda: frozen.preconditioner
        )
        fixed = Frozen(network, frozen.injection, preconditioner)
    else:
        decoder = new_network(train, target_size, settings)

    def write(trained: Trained, notes: Notes) -> None:
        if fixed:  # the preconditioner is linear, so it folds into the last layer
            last_layer = jax.tree.map(fixed.preconditioner, trained.encoder["output"])
            trained = trained.replace(encoder=trained.encoder | {"output": last_layer})
        export.write(kept.folder.parent, trained, tokenizers, preprocessing, notes)

    initial = Trained(encoder, decoder, layout)
    return Task(train, dev, initial, translation_loss, write, fixed, positions)


def _corpus(
    pairs: Pairs, source: Reader, target: Reader, max_tokens: int, unit: str
) -> data.Corpus:
    """Tokenizes the pairs, and drops those with more than `max_tokens` on either side."""

    def ids(reader: Reader, text: str) -> list[int]:
        return reader.tokenizer.encode(reader.preprocess(text))

    def flatten(rows: Sequence[list[int]]) -> tuple[np.ndarray, np.ndarray]:
        return np.fromiter(itertools.chain(*rows), np.int32), np.cumsum([0, *map(len, rows)])

    both = ((ids(source, first), ids(target, second)) for first, second in pairs)
    kept = data.drop_long(both, lambda pair: max(map(len, pair)), max_tokens, unit)
    sources, targets = map(flatten, zip(*kept, strict=True))
    return data.Corpus(target.tokenizer, *targets, data.Corpus(source.tokenizer, *sources))
