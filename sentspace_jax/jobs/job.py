"""One encoding job, from sentences to vectors: starts, hosts, the journal and progress."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.engine.engine import Engine
from sentspace_jax.fit.presets import make_recipe
from sentspace_jax.fit.starts import random_starts
from sentspace_jax.jobs import hosts
from sentspace_jax.jobs.job_output import JobOutput, framing_settings
from sentspace_jax.jobs.splitting import fit_in_pieces
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.status import Status
from sentspace_jax.storage.files import is_stream
from sentspace_jax.storage.job_record import JobRecord, resumable_work
from sentspace_jax.storage.journal import FIELDS, Journal
from sentspace_jax.storage.recipe_record import RecipeRecord
from sentspace_jax.storage.vectors import Vectors, text_checksum
from sentspace_jax.storage.version import VERSION
from sentspace_jax.text.sentences import Piece, Sentence

logger = logging.getLogger(__name__)


def start_record(model: LanguageModel) -> dict[str, int]:
    """For a transformer's `fitting`: other tools may choose its start token differently."""
    return {"start_id": int(model.tokenizer.start_id)} if model.site else {}


@dataclasses.dataclass(frozen=True)
class Job:
    """What an engine leaves out: texts, starts, hosts and files."""

    engine: Engine
    seed: int | np.ndarray = 0  # one for all sentences, or one for each
    init: np.ndarray | None = None  # [N, Z], instead of random starts
    split: bool = False
    on_visit: Callable[[int], object] | None = None  # told how many fits each visit finished

    def encode(
        self, texts: Sequence[Piece], lines: np.ndarray, output: JobOutput | None, progress: bool
    ) -> Vectors:
        """Fits the texts on all hosts. With an `output`, the job saves its work and can resume.

        Args:
          texts: the N texts, each whole.
          lines: [N], where each began in its file.
          output: the vector file that the first host writes, if any.
          progress: whether to show a progress bar.
        """
        record = self.record(texts)
        hosts.check_same_on_all("texts or settings", (record, output and output.overwrite))
        with contextlib.ExitStack() as stack:
            saved_rows = None
            if output is not None and not is_stream(output.path):
                work = resumable_work(output.work_folder, record, output.overwrite)
                saved_rows, record = stack.enter_context(work)
                known = (one.known_by for one in texts)
                finished = output.finished_vectors(record, known, lines)
                if finished is not None:
                    return dataclasses.replace(finished, model=self.engine.model.name, source=None)
            vectors = self._fit_all(texts, saved_rows, progress)
            vectors.line[:] = lines[vectors.text_index]
            if record.earlier_recipes:
                earlier = [recipe.to_json() for recipe in record.earlier_recipes]
                vectors.fitting["earlier_recipes"] = earlier
            if output is not None and jax.process_index() == 0:
                output.write(vectors, record)
            hosts.wait_for_all()  # only then may the journals go
        return vectors

    def record(self, texts: Sequence[Piece]) -> JobRecord:
        """All that decides the results of this job on these texts."""
        default_margin = make_recipe(model=self.engine.model).safe_margin
        return JobRecord(
            release=VERSION,
            settings=self._settings(texts),
            recipe=self._recipe,
            is_margin_chosen=self._recipe.safe_margin != default_margin,
        )

    def encode_alone(self, sentences: Sequence[Sentence | Piece]) -> Vectors:
        """Fits them all on this host, while other hosts have work of their own."""
        pieces = [Piece(row, *one[1:]) for row, one in enumerate(sentences)]
        return self._fit_alone(pieces)

    def _fit_all(self, texts: Sequence[Piece], saved_rows: Path | None, progress: bool) -> Vectors:
        """Shares the texts among all hosts. Each keeps a journal in any file `saved_rows`."""
        engine = self.engine
        journal = None if saved_rows is None else Journal(saved_rows, engine.injection.dim)
        shows_progress = progress and jax.process_index() == 0

        def fit(pieces: Sequence[Piece]) -> Vectors:
            vectors = self._fit(pieces, hosts.own_share(), journal, shows_progress)
            hosts.wait_for_all()
            for name in FIELDS:
                hosts.exchange_shares(getattr(vectors, name))
            return vectors

        if not self.split:
            return self._label(texts, fit(texts))
        sizes = engine.injection.dim, engine.max_tokens
        return self._label(*fit_in_pieces(texts, fit, engine.model.tokenizer, *sizes))

    def _fit_alone(self, pieces: Sequence[Piece]) -> Vectors:
        return self._label(pieces, self._fit(pieces, slice(None), None, progress=False))

    @functools.cached_property
    def _recipe(self) -> RecipeRecord:
        return self.engine.recipe.record(self.engine.injection.dim)

    def _settings(self, sentences: Sequence[Piece]) -> dict[str, Any]:
        """All that decides the results, apart from the recipe."""
        texts = hashlib.sha256()
        for sentence in sentences:
            texts.update(json.dumps(sentence.known_by).encode())
        init = None if self.init is None else hashlib.sha256(self.init.tobytes()).hexdigest()[:12]
        return {
            "seed": int(np.min(self.seed)),
            "input": f"{len(sentences)} texts, sha256:{texts.hexdigest()[:12]}",
            "model": self.engine.model.fingerprint[:12],
            "init": init,
            "max_tokens": int(self.engine.max_tokens),
            "split": self.split,
            "hosts": jax.process_count(),
            **self.engine.provenance.injection,
            **framing_settings(self.engine.framing),
        }

    def _fit(
        self, pieces: Sequence[Piece], share: slice, journal: Journal | None, progress: bool
    ) -> Vectors:
        """Fills the `FIELDS` of the rows in `share`: from the journal, or else by fitting."""
        engine, own = self.engine, range(len(pieces))[share]
        z = np.zeros((len(pieces), engine.injection.dim), np.float32)
        vectors = Vectors.unfitted(z, engine.provenance, engine.recipe.beam, engine.max_tokens)

        def fill(rows: int | np.ndarray, fields: Any) -> None:
            for name in FIELDS:
                getattr(vectors, name)[rows] = fields[name]

        remaining = {pieces[row].key: row for row in own}
        for saved in journal.replay() if journal else ():
            if saved["key"] in remaining:
                fill(remaining.pop(saved["key"]), saved)
        if len(remaining) < len(own):
            logger.info(f"resuming: {len(own) - len(remaining):,} of {len(own):,} are done")
        for key, row in list(remaining.items()):
            if obstacle := self._obstacle(pieces[row]):
                vectors.status[remaining.pop(key)] = obstacle

        keys, rows = np.array([*remaining], np.int64), np.array([*remaining.values()], int)
        total, done = len(own), len(own) - len(rows)
        with (
            progress_bar(
                "fitting", unit="sentences", shown=progress, total=total, done=done
            ) as bar,
            contextlib.closing(engine.run([pieces[row] for row in rows], self._begin)) as visits,
        ):
            for finished, fields in visits:
                if len(finished):
                    if journal:
                        journal.append(keys[finished], fields)
                    fill(rows[finished], fields)
                (self.on_visit or bar.update)(len(finished))
        return vectors

    def _obstacle(self, piece: Piece) -> Status | None:
        """Why no vector could give this text back."""
        if len(piece.ids) > self.engine.max_tokens:
            return Status.TOO_LONG
        if self.engine.tokenizer_of(piece).decode(ids := piece.ids.tolist()) != piece.text:
            return Status.LOSSY_TOKENS
        return None if self._end_ids.isdisjoint(ids) else Status.HOLDS_END_TOKEN

    @functools.cached_property
    def _end_ids(self) -> set[int]:
        return set(self.engine.end_ids)

    def _begin(self, pieces: Sequence[Piece]) -> tuple[np.ndarray, np.ndarray]:
        """Their starts and their seeds. A text's start does not suit a part of it."""
        texts = np.array([one.text_index for one in pieces], int)
        seeds = np.asarray(self.seed, np.uint32)
        seeds = seeds[texts] if seeds.ndim else seeds.repeat(len(texts))
        whole = np.array([one.whole for one in pieces], bool)
        if self.init is not None and whole.all():
            return self.init[texts], seeds
        starts = random_starts([one.ids for one in pieces], self.engine.injection.dim, seeds)
        if self.init is not None:
            starts[whole] = self.init[texts[whole]]
        return starts, seeds

    def _label(self, pieces: Sequence[Piece], vectors: Vectors) -> Vectors:
        """Says which text each fitted row stands for."""
        text_index = np.array([one.text_index for one in pieces], int)
        checksums: list[int] = []
        for one in pieces:
            checksums.append(text_checksum(one.known_by, checksums[-1] if one.start else 0))
        by_ids, framing = np.array([one.by_ids for one in pieces], bool), self.engine.framing
        lengths = None if framing.end else np.array([len(one.known_by) for one in pieces], int)
        fitting = self._recipe.to_json() | {"seed": int(np.min(self.seed))}
        return dataclasses.replace(
            vectors,
            recovered=vectors.status == Status.RECOVERED,
            text_index=text_index,
            piece=np.arange(len(pieces)) - np.searchsorted(text_index, text_index),
            pieces=np.bincount(text_index)[text_index],
            text_checksum=np.array(checksums, np.uint32),
            fitting=fitting | start_record(self.engine.model),
            weights_signature=self.engine.model.weights_signature,
            framing=framing,
            by_ids=by_ids if by_ids.any() else None,
            text_length=lengths,
        )
