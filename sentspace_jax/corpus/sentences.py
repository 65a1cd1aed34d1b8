"""Splits documents into preprocessed sentences, each assigned to a part of the corpus."""

import collections
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence

from sentspace_jax.corpus.documents import Document, read_documents
from sentspace_jax.corpus.settings import PARTS, PreparationSettings
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.preprocessing import Preprocessing

logger = logging.getLogger(__name__)

_BATCH_CHARACTERS = 200_000
_BATCHES_FOR_EACH_WORKER = 4
_FAULTS_NAMED = 20
_TRAINING_CHARACTERS = 2_000_000
_SIGHTINGS = 5
# Punkt finds a corpus's own abbreviations, but only those that the sample holds often enough.
_ABBREVIATIONS = (
    "mr mrs ms dr prof st jr sr gen col lt sgt capt gov sen rep rev mt ft vs inc corp co ltd bros "
    "dept e.g i.e cf approx a.m p.m u.s u.k u.n jan feb aug sept oct nov dec"
)

Splitter = Callable[[str], list[str]]  # from a paragraph to its sentences
Paragraph = tuple[str, str]  # the part that its document went to, and its text
PreparedSentence = tuple[str, str, str]  # its part, its original text, and that preprocessed


def read_paragraphs(
    sources: Sequence[tuple[PathLike, str | None]],
    settings: PreparationSettings,
    documents: collections.Counter[str] | None = None,
) -> Iterator[Paragraph]:
    """Yields the paragraphs of all documents, each with the part that its document goes to.

    Args:
        sources: Pairs of a file and its part. If the part is None, each document's date or text
            decides its part.
        settings: How to assign the parts, and whether to skip malformed documents.
        documents: If given, the documents are counted into it under their part or under
            "malformed", and a warning names each of the first 20 malformed documents.

    Raises:
        InputError: If a document is malformed, unless the settings say to skip it.
    """
    most_warnings = 0 if documents is None else _FAULTS_NAMED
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
                if documents["malformed"] <= most_warnings:
                    logger.warning(f"skipped {message}")
                continue
            if first_days and document.date:
                # A date has passed the first day of no later part, of dev, or of dev and test.
                part = PARTS[sum(document.date >= day for day in first_days)]
            else:
                part = fixed_part or _part_by_content(document, settings)
            documents[part] += 1
            yield from ((part, text) for text in document.paragraphs)


def _part_by_content(document: Document, settings: PreparationSettings) -> str:
    """Chooses a document's part by a hash of its text.

    Copies of a document therefore share a part, and the order of the files does not matter.
    """
    digest = hashlib.sha256(f"{settings.seed} {' '.join(document.paragraphs)}".encode()).digest()
    draw = int.from_bytes(digest[:8]) / 2**64
    if draw < settings.dev_share:
        return "dev"
    return "test" if draw < settings.dev_share + settings.test_share else "train"


def make_splitter(kind: str, paragraphs: Iterable[str]) -> tuple[str, Splitter]:
    """Makes a sentence splitter, which is Punkt (Kiss and Strunk, 2006). Nothing is downloaded.

    Args:
        kind: "punkt" for NLTK's English model, "trained" for a model trained on `paragraphs`, or
            "none" to take each paragraph as one sentence. "auto" means "punkt" if that model is
            installed, and otherwise "trained".
        paragraphs: The corpus, of which only the first two million characters are read.

    Returns:
        The kind that was chosen, and a function from a paragraph to its sentences.
    """
    if kind == "none":
        return kind, lambda paragraph: [paragraph]
    from nltk.tokenize import punkt  # slow to import

    if kind != "trained":
        try:
            return "punkt", punkt.PunktTokenizer("english").tokenize
        except LookupError as error:
            if kind == "punkt":
                raise InputError(
                    "NLTK's punkt_tab is not installed: run `python -m nltk.downloader punkt_tab`, "
                    "or choose the splitter trained"
                ) from error
    sample = []
    left = _TRAINING_CHARACTERS
    for paragraph in paragraphs:
        sample.append(paragraph[:left])
        left -= len(paragraph)
        if left <= 0:
            break
    text = "\n\n".join(sample)
    parameters = punkt.PunktTrainer(text).get_params()
    # Punkt also takes for an abbreviation any short word that it saw once, ending a sentence.
    seen = collections.Counter(text.lower().split())
    parameters.abbrev_types = set(_ABBREVIATIONS.split()) | {
        word for word in parameters.abbrev_types if "." in word or seen[f"{word}."] >= _SIGHTINGS
    }
    return "trained", punkt.PunktSentenceTokenizer(parameters).tokenize


def prepare_sentences(
    paragraphs: Iterable[Paragraph], split: Splitter, preprocess: Preprocessing, workers: int
) -> Iterator[PreparedSentence]:
    """Splits and preprocesses paragraphs on `workers` processes, and yields sentences in order.

    Only a few batches of paragraphs for each worker are held in memory at a time.
    """
    import joblib

    def prepare(batch: list[Paragraph]) -> list[PreparedSentence]:
        sentences = []
        for part, text in batch:
            # A byte-order mark would vanish from the start of a line when the file is read again.
            for original in split(text.replace("\ufeff", "")):
                preprocessed = preprocess(original)
                if preprocessed.strip():
                    sentences.append((part, original, preprocessed))
        return sentences

    batches = _batches(paragraphs)
    with joblib.Parallel(workers) as parallel:
        while window := list(itertools.islice(batches, _BATCHES_FOR_EACH_WORKER * workers)):
            if len(window) == 1:  # not worth starting a process
                yield from prepare(window[0])
            else:
                yield from itertools.chain(*parallel(map(joblib.delayed(prepare), window)))


def _batches(paragraphs: Iterable[Paragraph]) -> Iterator[list[Paragraph]]:
    batch = []
    size = 0
    for part, text in paragraphs:
        batch.append((part, text))
        size += len(text)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
