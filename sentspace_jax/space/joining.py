"""Spelling a caller's texts as they follow their prompts. `text/continuation.py` says why."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.jobs.job import Job
from sentspace_jax.jobs.job_output import JobOutput
from sentspace_jax.jobs.splitting import as_pieces
from sentspace_jax.storage.framing import Framing
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.sentences import Piece, Sentence, Text

logger = logging.getLogger(__name__)


def frame_job(
    job: Job, texts: Sequence[Text], sentences: Sequence[Sentence], output: JobOutput | None
) -> tuple[Job, list[Piece]]:
    """The job that is to run, and its texts, each spelled as it follows its prompt.

    Release 0.1.0 tokenized texts apart from their prompts, and a file has one rule for all its
    rows. So a job that goes on with that release's work keeps that rule.
    """
    framing = job.engine.framing
    if output is not None and framing.joined:
        apart = dataclasses.replace(framing, joined=False)
        as_begun = dataclasses.replace(job, engine=dataclasses.replace(job.engine, framing=apart))
        pieces = as_pieces(texts, sentences)
        if output.has_work_under(apart, lambda: as_begun.record(pieces)):
            logger.warning(
                f"release 0.1.0 began {output.path}, so the model says a space between each of "
                "its prompts and its text"
            )
            return as_begun, pieces
    notice_missing_spaces(texts, framing)
    return job, as_pieces(texts, join_to_prompts(job.engine.model, texts, sentences, framing))


def join_to_prompts(
    model: LanguageModel, texts: Sequence[Text], sentences: Sequence[Sentence], framing: Framing
) -> list[Sentence]:
    """The `sentences` that `tokenize` made of `texts`, each spelled as it follows its prompt."""
    joined = []
    for given, one in zip(texts, sentences, strict=True):
        tokenizer = tokenizer_after(framing, one.row, model.tokenizer)
        if tokenizer is model.tokenizer:
            joined.append(one)
        elif isinstance(given, str):
            prompt = (framing.prompts or [])[one.row].given
            space = " " * _loses_its_space(model, prompt, given, one.text)
            ids = np.array(tokenizer.encode(space + one.text), np.int32)
            joined.append(Sentence(one.row, space + one.text, ids))
        else:
            joined.append(one._replace(text=tokenizer.decode(given)))
    return joined


def _loses_its_space(model: LanguageModel, prompt: object, given: str, preprocessed: str) -> bool:
    """Whether preprocessing has stripped the white space that parted a text from its prompt."""
    is_prompt_spaced = isinstance(prompt, str) and prompt[-1:].isspace()
    if preprocessed[:1].isspace() or not (is_prompt_spaced or given[:1].isspace()):
        return False
    return not (is_prompt_spaced and model.preprocess(str(prompt))[-1:].isspace())


def notice_missing_spaces(texts: Sequence[Text], framing: Framing) -> None:
    """Points out texts that run into their prompts, under a tokenizer that usually parts them."""
    pairs = zip(framing.given or [], texts, strict=True) if framing.joined else []
    for prompt, text in pairs:
        if isinstance(prompt, str) and isinstance(text, str):
            last, first = prompt[-1:], text[:1]
            is_word = first.isdigit() or first.lower() != first.upper()  # of a script with spaces
            if is_word and (last.isalnum() or last in tuple(".,:;!?")):
                logger.warning(
                    f"a text follows its prompt with no space, as in {prompt[-12:] + text[:12]!r}; "
                    "if it begins a new word, begin it with a space"
                )
                return
