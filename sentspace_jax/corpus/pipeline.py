"""Turns raw documents into a prepared corpus, by the paper's pipeline.

The text is streamed in two passes. The first splits and preprocesses the sentences, writes them to
a temporary *spool* file for each part, and counts words. BPE merges are learned from those counts.
The second pass copies the spools to the corpus's files, leaving out sentences that are too long.
"""

import collections
import contextlib
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.corpus import folder as layout
from sentspace_jax.corpus.folder import PreparedCorpus
from sentspace_jax.corpus.sentences import (
    PreparedSentence,
    make_splitter,
    prepare_sentences,
    read_paragraphs,
)
from sentspace_jax.corpus.settings import PARTS, PreparationSettings
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.process.resources import usable_cores
from sentspace_jax.storage.files import (
    PathLike,
    as_paths,
    atomic_write,
    check_writable,
    expand_home,
)
from sentspace_jax.storage.job_folder import LOCK, JobFolder
from sentspace_jax.storage.outputs import check_folder_output, holds_model
from sentspace_jax.storage.records import NewerFormatError, describe_changes
from sentspace_jax.text.digest import digest_files
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import SentencePieceTokenizer, learn_merges

logger = logging.getLogger(__name__)

# Merges are learned from this many of the commonest words, which bounds the memory.
_WORDS_KEPT = 200_000
_CHUNK_SENTENCES = 5000
# This folder is emptied and removed at the end, so its name must be one that no user would choose.
_WORKING_FOLDER = ".sentspace-preparing"


def prepare(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: PreparationSettings | None = None,
    *,
    dev: PathLike | None = None,
    test: PathLike | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> PreparedCorpus:
    """Splits documents into sentences, preprocesses them, and learns a tokenizer.

    Each document goes whole to the training part, the dev part or the test part. Making the same
    call again returns the finished corpus, or prepares it again if its files are damaged.

    Args:
        files: One or more files of raw documents, each a path or a `TextFile`.
        output: The folder to write, which `train` then takes in place of text files.
        settings: The steps of the pipeline. The default is `PreparationSettings()`.
        dev: A file of documents for the dev part. All of `files` then go to the training part.
        test: A file of documents for the test part. It requires `dev`.
        workers: The number of processes that split and preprocess. The default is one per core.
        overwrite: Whether `output` may hold other files, or another prepared corpus, which is
            then replaced. An input or a model is never replaced.
        progress: Whether to show progress bars.

    Returns:
        The prepared corpus, whose `folder` is `output` and whose `record` holds its counts.

    Raises:
        InputError: If a file or an argument cannot be used, if the training part or the dev part
            would be empty, or if `output` holds something that may not be replaced.
    """
    settings = settings or PreparationSettings()
    folder = expand_home(output)
    files = as_paths(files)
    workers = usable_cores() if workers is None else workers
    check_integer("workers", workers, 1, 1024)
    sources = _sources(files, dev, test, settings)
    identity = dataclasses.asdict(settings) | {
        "raw_text": digest_files(files),
        "dev_text": digest_files([dev]) if dev else None,
        "test_text": digest_files([test]) if test else None,
    }
    inputs = [*files, dev, test]
    work = folder / _WORKING_FOLDER

    earlier = _check_output(output, identity, inputs, overwrite)
    if earlier is not None:
        damaged = earlier.damaged_file()
        if damaged is None:
            logger.info(f"{folder} is already prepared")
            return earlier
        logger.warning(f"{damaged} is missing or damaged: preparing the corpus again")
        # "auto" could choose another splitter today, and give another corpus.
        splitter = earlier.record.get("splitter", settings.splitter)
        settings = dataclasses.replace(settings, splitter=splitter)

    with JobFolder(work).locked(remove_if_emptied=True) as working:
        _check_output(output, identity, inputs, overwrite)  # another run may have ended meanwhile
        for name in (layout.RECORD, *layout.FILES):
            check_writable(folder / name)
        try:
            record = _prepare_into(work, sources, settings, workers, progress)
        except BaseException:
            _empty(work, keep=[working.record_name])
            raise
        # While the files are moved, this record lets the same job know the folder as its own.
        working.record(identity)
        (folder / layout.RECORD).unlink(missing_ok=True)
        for name in layout.FILES:
            (work / name).replace(folder / name)
        _finished_job(folder).record(identity, **record)
        _empty(work)
    return PreparedCorpus.open(folder)


def _finished_job(folder: Path) -> JobFolder:
    return JobFolder(folder, layout.RECORD, section="identity")


def _check_output(
    output: PathLike, identity: dict[str, Any], inputs: Sequence[PathLike | None], overwrite: bool
) -> PreparedCorpus | None:
    """Refuses a folder that this job may not write in.

    Returns:
        The corpus, if this very job has already finished there, and otherwise None.
    """
    folder = expand_home(output)
    work = folder / _WORKING_FOLDER
    is_finished = (folder / layout.RECORD).exists()
    try:
        recorded = (_finished_job(folder) if is_finished else JobFolder(work)).identity()
    except NewerFormatError:
        raise
    except InputError:  # a damaged record, or someone else's file of that name
        recorded = None
    differences = "" if recorded is None else describe_changes(recorded, identity)
    # A model has a tokenizer.model too, which mending the corpus would replace.
    is_same_job = recorded is not None and not differences and not holds_model(folder)
    holds_no_work = all(path == work for path in folder.glob("*"))
    check_folder_output(
        output,
        [layout.RECORD, *layout.FILES, _WORKING_FOLDER],
        overwrite=overwrite or holds_no_work,
        is_same_job=is_same_job,
        inputs=inputs,
        differences=differences,
    )
    return PreparedCorpus.open(folder) if is_same_job and is_finished else None


def _empty(work: Path, keep: Sequence[str] = ()) -> None:
    """Removes the working files, except those named and the lock, which is still held."""
    for path in work.glob("*"):
        if path.name not in (LOCK, *keep):
            with contextlib.suppress(OSError):
                path.unlink()


def _sources(
    files: Sequence[PathLike],
    dev: PathLike | None,
    test: PathLike | None,
    settings: PreparationSettings,
) -> list[tuple[PathLike, str | None]]:
    """Pairs each file with the part that it goes to, or with None if each document is to choose."""
    if not files:
        raise InputError("preparing needs at least one file")
    if dev is None and test is not None:
        raise InputError("a test file needs a dev file too")
    if dev is None:
        return [(file, None) for file in files]
    if settings.first_days():
        raise InputError("give either a dev file or dev_from and test_from, not both")
    parts = [*((file, "train") for file in files), (dev, "dev"), (test, "test")]
    return [(file, part) for file, part in parts if file is not None]


def _prepare_into(
    work: Path,
    sources: list[tuple[PathLike, str | None]],
    settings: PreparationSettings,
    workers: int,
    progress: bool,
) -> dict[str, Any]:
    """Writes the corpus's files in the folder `work`, and returns the fields of its record."""
    preprocess = Preprocessing(lowercase=settings.lowercase, moses=settings.moses)
    sample = (text for _, text in read_paragraphs(sources, settings))
    splitter, split = make_splitter(settings.splitter, sample)
    documents: collections.Counter[str] = collections.Counter()
    paragraphs = read_paragraphs(sources, settings, documents)
    words = _spool(prepare_sentences(paragraphs, split, preprocess, workers), work, progress)
    if documents["malformed"]:
        logger.warning(f"skipped {documents['malformed']:,} malformed documents in all")
    for part in ("train", "dev"):
        if not documents[part]:
            advice = "check the dates" if settings.dev_from else "change dev_share or give dev"
            total = sum(documents[name] for name in PARTS)
            raise InputError(f"none of {total:,} documents fell to the {part} part: {advice}")
    tokenizer, merges = learn_merges(words, settings.merges)
    if merges < settings.merges:
        logger.warning(f"this text yields {merges:,} merges, not the {settings.merges:,} asked for")
    (work / layout.TOKENIZER).write_bytes(tokenizer.serialized)
    counts = {
        part: {"documents": documents[part]}
        | _write_part(work, part, tokenizer, settings.max_tokens, progress)
        for part in PARTS
    }
    for part in ("train", "dev"):
        if not counts[part]["sentences"]:
            raise InputError(f"no {part} sentence has {settings.max_tokens} tokens or fewer")
    return {
        "preprocessing": dataclasses.asdict(preprocess),
        "splitter": splitter,
        "merges": merges,
        "vocab_size": tokenizer.vocab_size,
        "malformed_documents": documents["malformed"],
        "counts": counts,
        "checksums": {name: layout.file_checksum(work / name) for name in layout.FILES},
    }


def _spool(
    sentences: Iterable[PreparedSentence], work: Path, progress: bool
) -> collections.Counter[str]:
    """Writes each part's sentences to its spool, and returns the training part's word counts."""
    words: collections.Counter[str] = collections.Counter()
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(
            progress_bar("splitting", sentences, unit="sentences", shown=progress)
        )
        spools = {part: stack.enter_context((work / part).open("wb")) for part in PARTS}
        for part, original, preprocessed in bar:
            # Whitespace is all single spaces by now, so a tab can separate the two forms.
            # The training part is large, and its original form is not kept.
            kept = "" if part == "train" else original
            spools[part].write(f"{preprocessed}\t{kept}\n".encode())
            if part == "train":
                words.update(preprocessed.split())
                if len(words) > 2 * _WORDS_KEPT:
                    words = collections.Counter(dict(words.most_common(_WORDS_KEPT)))
    return collections.Counter(dict(words.most_common(_WORDS_KEPT)))


def _write_part(
    work: Path, part: str, tokenizer: SentencePieceTokenizer, max_tokens: int, progress: bool
) -> dict[str, int]:
    """Turns a spool into the part's files, without the long sentences, and returns its counts."""
    counts = {"sentences": 0, "tokens": 0, "too_long": 0}
    with (
        progress_bar(part, unit="sentences", shown=progress) as bar,
        (work / part).open("rb") as spool,
        atomic_write(work / layout.preprocessed_name(part)) as preprocessed_file,
        atomic_write(work / layout.original_name(part)) as original_file,
    ):
        while lines := list(itertools.islice(spool, _CHUNK_SENTENCES)):
            chunk = [line.split(b"\t") for line in lines]
            rows = tokenizer.encode_many([preprocessed.decode() for preprocessed, _ in chunk])
            for (preprocessed, original), ids in zip(chunk, rows, strict=True):
                if len(ids) > max_tokens:
                    counts["too_long"] += 1
                    continue
                counts["sentences"] += 1
                counts["tokens"] += len(ids)
                preprocessed_file.write(preprocessed + b"\n")
                original_file.write(original)  # with the spool's line break
            bar.update(len(chunk))
    (work / part).unlink()
    return counts
