"""From files of documents to preprocessed sentences, each assigned to a part of the corpus."""

import collections
import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sentspace_jax.corpus.document import Document
from sentspace_jax.corpus.documents import read_documents
from sentspace_jax.corpus.settings import PARTS, PreparationSettings
from sentspace_jax.corpus.splitting import Splitter
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.preprocessing import Preprocessing

logger = logging.getLogger(__name__)

_BATCH_CHARACTERS = 200_000
_BATCHES_FOR_EACH_WORKER = 4
_FAULTS_NAMED = 20


class Paragraph(NamedTuple):
    """A paragraph, and the part that its document went to."""

    part: str
    text: str


class PreparedSentence(NamedTuple):
    """A sentence in both forms."""

    part: str
    original: str
    preprocessed: str


def read_paragraphs(
    sources: Sequence[tuple[PathLike, str | None]],
    settings: PreparationSettings,
    documents: collections.Counter[str] | None = None,
) -> Iterator[Paragraph]:
    """Reads each (file, part), where a part of None is chosen for each document.

    Given `documents`, counts into it each part's and the "malformed", and warns of the latter.
    """
    named = 0 if documents is None else _FAULTS_NAMED
    documents = collections.Counter() if documents is None else documents
    first_days = settings.first_days()
    for source, fixed_part in sources:
        for document in read_documents(source, settings.date_column):
            fault = document.fault
            if first_days and not fault and not document.date:
                fault = "the document has no date like 2010-11-05, which a split by date needs"
            if fault:
                message = f"{source}, line {document.line}: {fault}"
                if not settings.skip_malformed:
                    raise InputError(f"{message} (--skip-malformed passes over such documents)")
                documents["malformed"] += 1
                if documents["malformed"] <= named:
                    logger.warning(f"skipped {message}")
                continue
            if first_days and document.date:
                part = PARTS[sum(document.date >= day for day in first_days)]
            else:
                part = fixed_part or _part_by_content(document, settings)
            documents[part] += 1
            yield from (Paragraph(part, text) for text in document.paragraphs)


def _part_by_content(document: Document, settings: PreparationSettings) -> str:
    """By a hash of the text, so that copies stay together and the files' order does not count."""
    digest = hashlib.sha256(f"{settings.seed} {' '.join(document.paragraphs)}".encode()).digest()
    draw = int.from_bytes(digest[:8]) / 2**64
    if draw < settings.dev_share:
        return "dev"
    return "test" if draw < settings.dev_share + settings.test_share else "train"


def prepare_sentences(
    paragraphs: Iterable[Paragraph], splitter: Splitter, preprocess: Preprocessing, workers: int
) -> Iterator[PreparedSentence]:
    """Splits and preprocesses on several processes, in order, holding a few batches at a time."""
    import joblib

    batches = _batches(paragraphs)
    task = joblib.delayed(_prepare_batch)
    with joblib.Parallel(workers) as parallel:
        while window := list(itertools.islice(batches, _BATCHES_FOR_EACH_WORKER * workers)):
            if len(window) == 1:  # not worth starting a process
                yield from _prepare_batch(window[0], splitter, preprocess)
                continue
            for sentences in parallel(task(batch, splitter, preprocess) for batch in window):
                yield from sentences


def _batches(paragraphs: Iterable[Paragraph]) -> Iterator[list[Paragraph]]:
    batch, size = [], 0
    for paragraph in paragraphs:
        batch.append(paragraph)
        size += len(paragraph.text)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _prepare_batch(
    paragraphs: list[Paragraph], splitter: Splitter, preprocess: Preprocessing
) -> list[PreparedSentence]:
    split = splitter.load()
    return [
        PreparedSentence(part, original, preprocessed)
        for part, text in paragraphs
        # A byte-order mark would vanish from the start of a line when the file is read again.
        for original in split(text.replace("\ufeff", ""))
        if (preprocessed := preprocess(original)).strip()
    ]
