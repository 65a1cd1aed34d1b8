"""A preparation: raw documents in, a prepared corpus out."""

import collections
import contextlib
import dataclasses
import itertools
import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sentspace_jax.corpus import folder as layout
from sentspace_jax.corpus.folder import PreparedCorpus
from sentspace_jax.corpus.sentences import (
    PreparedSentence,
    prepare_sentences,
    read_paragraphs,
)
from sentspace_jax.corpus.settings import PARTS, PreparationSettings
from sentspace_jax.corpus.splitting import make_splitter
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.runtime.resources import usable_cores
from sentspace_jax.storage.files import PathLike, as_paths
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.records import describe_changes, write_json
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.reading import digest_files
from sentspace_jax.text.tokenizer import SentencePieceTokenizer, learn_merges

logger = logging.getLogger(__name__)

# Merges are learned from this many of the commonest words, which bounds the memory.
_WORDS_KEPT = 200_000
_CHUNK_SENTENCES = 5000
# Removed whole at the end, so it has a name that nothing else would have.
_WORKING_FOLDER = ".sentspace-preparing"


def prepare(
    files: PathLike | Sequence[PathLike],
    output: PathLike,
    settings: PreparationSettings | None = None,
    *,
    dev: PathLike | None = None,
    test: PathLike | None = None,
    workers: int | None = None,
    progress: bool = False,
) -> PreparedCorpus:
    """Splits documents into sentences, preprocesses them, and learns a tokenizer.

    The same call again finds the finished folder and returns it.

    Args:
      files: raw documents, plain or compressed.
      output: a folder, which `train` then takes in place of text files.
      settings: by default, the paper's pipeline with a split by document.
      dev: documents for the dev part; `files` then all go to the training part.
      test: documents for the test part, together with `dev`.
      workers: processes that split and preprocess; by default one for each core.
      progress: whether to show progress bars.
    """
    settings, files, output = settings or PreparationSettings(), as_paths(files), Path(output)
    workers = usable_cores() if workers is None else workers
    check_integer("workers", workers, 1, 1024)
    sources = _sources(files, dev, test, settings)
    identity = dataclasses.asdict(settings) | {
        f"{name}_text": digest_files(paths) if paths else None
        for name, paths in (("raw", files), ("dev", dev and [dev]), ("test", test and [test]))
    }
    if (output / layout.RECORD).exists():
        return _reopen(output, identity)
    work = output / _WORKING_FOLDER
    _check_output(output, work)
    with JobFolder(work).locked():
        try:
            record = _prepare_into(work, sources, settings, workers, progress)
        except BaseException:
            shutil.rmtree(work, ignore_errors=True)
            raise
        for name in _output_names():
            (work / name).replace(output / name)
        header = {"format_version": layout.FORMAT_VERSION, "identity": identity}
        write_json(output / layout.RECORD, header | record)
        shutil.rmtree(work)
    return PreparedCorpus.open(output)


def _sources(
    files: list[PathLike], dev: PathLike | None, test: PathLike | None, by: PreparationSettings
) -> list[tuple[PathLike, str | None]]:
    if not files:
        raise InputError("preparing needs at least one file")
    if dev is None and test is not None:
        raise InputError("a test file needs a dev file too")
    if dev is None:
        return [(file, None) for file in files]
    if by.first_days():
        raise InputError("give either a dev file or dev_from and test_from, not both")
    parts = [*((file, "train") for file in files), (dev, "dev"), (test, "test")]
    return [(file, part) for file, part in parts if file is not None]


def _output_names() -> list[str]:
    held_out = [layout.original_name(part) for part in PARTS[1:]]
    return [layout.TOKENIZER, *map(layout.preprocessed_name, PARTS), *held_out]


def _reopen(output: Path, identity: dict[str, Any]) -> PreparedCorpus:
    corpus = PreparedCorpus.open(output)
    if changes := describe_changes(corpus.record["identity"], identity):
        raise InputError(f"{output} was prepared differently: {changes}; choose another output")
    logger.info(f"{output} is already prepared")
    return corpus


def _check_output(output: Path, work: Path) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"cannot write a corpus to {output}: it is a file")
    # With the working folder still there, these are what an interrupted run had moved already.
    for name in () if work.exists() else _output_names():
        if (output / name).exists():
            raise InputError(f"{output} already holds {name}; choose another output")


def _prepare_into(
    work: Path,
    sources: list[tuple[PathLike, str | None]],
    settings: PreparationSettings,
    workers: int,
    progress: bool,
) -> dict[str, Any]:
    preprocess = Preprocessing(lowercase=settings.lowercase, moses=settings.moses)
    sample = read_paragraphs(sources, settings)
    splitter = make_splitter(settings.splitter, (paragraph.text for paragraph in sample))
    documents: collections.Counter[str] = collections.Counter()
    sentences = prepare_sentences(
        read_paragraphs(sources, settings, documents), splitter, preprocess, workers
    )
    words = _spool(sentences, work, progress)
    if documents["malformed"]:
        logger.warning(f"skipped {documents['malformed']:,} malformed documents in all")
    _check_parts(documents, settings)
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
        "splitter": splitter.kind,
        "merges": merges,
        "vocab_size": tokenizer.vocab_size,
        "malformed_documents": documents["malformed"],
        "counts": counts,
    }


def _check_parts(documents: collections.Counter[str], settings: PreparationSettings) -> None:
    for part in ("train", "dev"):
        if not documents[part]:
            advice = "check the dates" if settings.dev_from else "change dev_share or give dev"
            total = sum(documents[name] for name in PARTS)
            raise InputError(f"none of {total:,} documents fell to the {part} part: {advice}")


def _spool(
    sentences: Iterable[PreparedSentence], work: Path, progress: bool
) -> collections.Counter[str]:
    """Writes each part's sentences to disk, and counts the training part's words."""
    words: collections.Counter[str] = collections.Counter()
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(progress_bar("splitting", unit="sentences", shown=progress))
        spools = {part: stack.enter_context((work / part).open("wb")) for part in PARTS}
        for part, original, preprocessed in sentences:
            bar.update()
            # Whitespace is all single spaces by now, so a tab can part the two forms.
            spools[part].write(f"{preprocessed}\t{'' if part == 'train' else original}\n".encode())
            if part == "train":
                words.update(preprocessed.split())
                if len(words) > 2 * _WORDS_KEPT:
                    words = collections.Counter(dict(words.most_common(_WORDS_KEPT)))
    return collections.Counter(dict(words.most_common(_WORDS_KEPT)))


def _write_part(
    work: Path, part: str, tokenizer: SentencePieceTokenizer, max_tokens: int, progress: bool
) -> dict[str, int]:
    """Turns a spool into the part's files, without the sentences that are too long."""
    counts = {"sentences": 0, "tokens": 0, "too_long": 0}
    names = [layout.preprocessed_name(part), layout.original_name(part)]
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(progress_bar(part, unit="sentences", shown=progress))
        spool = stack.enter_context((work / part).open("rb"))
        files = [stack.enter_context((work / name).open("wb")) for name in names]
        while chunk := [
            line[:-1].split(b"\t") for line in itertools.islice(spool, _CHUNK_SENTENCES)
        ]:
            rows = tokenizer.encode_many([forms[0].decode() for forms in chunk])
            for forms, ids in zip(chunk, rows, strict=True):
                if len(ids) > max_tokens:
                    counts["too_long"] += 1
                    continue
                counts["sentences"] += 1
                counts["tokens"] += len(ids)
                for file, form in zip(files, forms, strict=True):
                    file.write(form + b"\n" if form else b"")
            bar.update(len(chunk))
        for file in files:
            file.flush()
            os.fsync(file.fileno())
    (work / part).unlink()
    return counts
