"""Fitting and decoding one chunk. Each result is a file named by what decides it."""

import functools
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sentspace_jax import metrics
from sentspace_jax.analysis.sweep.grid import Chunk
from sentspace_jax.base import LanguageModel
from sentspace_jax.decoding.verdict import Decoded, gives_text
from sentspace_jax.errors import InputError
from sentspace_jax.fitting.job import Job
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.records import check_format_version, read_json, write_json
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Sentence

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

Row = dict[str, Any]


class ChunkStore:
    """A folder of finished chunks, which any number of sweeps and hosts may share."""

    def __init__(self, folder: Path, plan: Mapping[str, Any] | None = None) -> None:
        self._folder = folder
        # Consecutive chunks mostly share a space, and so its preconditioner.
        self._space = functools.lru_cache(maxsize=1)(functools.partial(SentenceSpace, plan=plan))

    def is_done(self, chunk: Chunk) -> bool:
        """Whether every width's measures are there, whole."""
        return all(self._measures(chunk, beam) for beam in chunk.beams)

    def run(self, chunk: Chunk, model: LanguageModel, max_tokens: int) -> None:
        """Computes what is missing. A chunk is fitted whole, so a second try repeats the first."""
        space = self._space(model, dim=chunk.dim, projection_seed=chunk.projection or 0)
        vectors = self._saved_vectors(chunk)
        if vectors is None:
            vectors = _fit(chunk, space, max_tokens)
            vectors.save(self._vectors_path(chunk))
        for beam in chunk.beams:
            if not self._measures(chunk, beam):
                found = space.search(vectors, beam=beam)
                measures = [
                    _measure(trial.sentence, found[row]) | _fit_measures(vectors, row)
                    for row, trial in enumerate(chunk.trials)
                ]
                content = {"format_version": FORMAT_VERSION, "measures": measures}
                write_json(self._path(chunk, beam), content)

    def rows(self, chunk: Chunk) -> list[Row]:
        """One for each trial and width."""
        rows = []
        for beam in chunk.beams:
            measures = self._measures(chunk, beam)
            if not measures:
                raise InputError(
                    f"{self._path(chunk, beam)} is missing: all hosts must share that folder"
                )
            rows += [
                {
                    "model": chunk.model,
                    "dim": chunk.dim,
                    "dataset": trial.dataset,
                    "recipe": chunk.recipe_name,
                    "beam": int(beam),
                    "sentence": trial.sentence.row,
                    "init": trial.init,
                    "projection": chunk.projection,
                    **measured,
                }
                for trial, measured in zip(chunk.trials, measures, strict=True)
            ]
        return rows

    def paths(self, chunk: Chunk) -> list[Path]:
        """The files that `run` writes."""
        return [self._vectors_path(chunk), *(self._path(chunk, beam) for beam in chunk.beams)]

    def _vectors_path(self, chunk: Chunk) -> Path:
        return self._folder / f"{chunk.key}.npz"

    def _path(self, chunk: Chunk, beam: int) -> Path:
        return self._folder / f"{chunk.key}-beam{beam}.json"

    def _measures(self, chunk: Chunk, beam: int) -> list[Row] | None:
        path = self._path(chunk, beam)
        try:
            content = read_json(path)
        except (FileNotFoundError, InputError):
            return None
        check_format_version(path, content.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
        measures = content.get("measures")
        whole = isinstance(measures, list) and len(measures) == len(chunk.trials)
        return measures if whole else None

    def _saved_vectors(self, chunk: Chunk) -> Vectors | None:
        path = self._vectors_path(chunk)
        try:
            return Vectors.load(path) if path.exists() else None
        except InputError as error:
            logger.warning(f"fitting again: {error}")
            return None


def _fit(chunk: Chunk, space: SentenceSpace, max_tokens: int) -> Vectors:
    job = Job(space.engine(chunk.recipe, max_tokens), np.array([one.init for one in chunk.trials]))
    return job.encode_alone(
        [trial.sentence._replace(row=row) for row, trial in enumerate(chunk.trials)]
    )


def _measure(sentence: Sentence, decoded: Decoded) -> Row:
    match = metrics.match(sentence.ids, decoded.ids)
    count = len(sentence.ids)
    agreeing, prefix = (round(share * count / 100) for share in match[:2])
    return {
        "tokens": count,
        "recovered": gives_text(decoded, sentence.text),
        **match._asdict(),
        "tokens_after_error": max(0, count - prefix - 1),
        "right_after_error": agreeing - prefix,
    }


def _fit_measures(vectors: Vectors, row: int) -> Row:
    margin, loss = float(vectors.margin[row]), float(vectors.loss[row])
    return {
        "fit_beam": vectors.beam,
        "fit_status": str(vectors.status[row]),
        "margin": margin if np.isfinite(margin) else None,
        "loss": loss if np.isfinite(loss) else None,
        "evaluations": int(vectors.evaluations[row]),
    }
