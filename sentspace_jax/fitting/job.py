"""One encoding job, from sentences to vectors: starts, hosts, journal and progress."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.fitting.engine import Engine
from sentspace_jax.fitting.journal import Journal
from sentspace_jax.fitting.results import Results, names
from sentspace_jax.fitting.splitting import fit_in_pieces
from sentspace_jax.fitting.starts import random_starts
from sentspace_jax.runtime import hosts
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike, is_stream, remove_temporaries
from sentspace_jax.storage.vectors import Vectors, text_checksum
from sentspace_jax.text.pieces import Piece
from sentspace_jax.text.sentences import Sentence

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Job:
    """What an engine leaves out: texts, starts, hosts and files."""

    engine: Engine
    seed: int | np.ndarray = 0  # one for all sentences, or one for each
    init: np.ndarray | None = None  # [N, Z], instead of random starts
    split: bool = False

    def encode(
        self,
        sentences: Sequence[Sentence],
        *,
        lines: np.ndarray,
        output: PathLike | None,
        progress: bool,
    ) -> Vectors:
        """Shares the sentences among all hosts, and keeps a journal beside any `output`."""
        pieces, leader = list(map(Piece.of, sentences)), jax.process_index() == 0
        with self._journal(sentences, output) as journal:
            fit = functools.partial(self._fit_on_all, journal=journal, progress=progress and leader)
            if self.split:
                sizes = {"dim": self._dim, "max_tokens": self.engine.max_tokens}
                pieces, results = fit_in_pieces(pieces, fit, self.engine.model.tokenizer, **sizes)
            else:
                results = fit(pieces)
            vectors = self._vectors(pieces, results, lines)
            if output is not None and leader:
                vectors.save(output)
        return vectors

    def encode_alone(self, sentences: Sequence[Sentence]) -> Vectors:
        """Fits them all on this host, while other hosts have work of their own."""
        results = self._fit(sentences, slice(None), None, progress=False)
        return self._vectors(list(map(Piece.of, sentences)), results, np.zeros(len(sentences), int))

    @property
    def _dim(self) -> int:
        return self.engine.injection.dim

    @functools.cached_property
    def _fitting(self) -> dict[str, Any]:
        return self.engine.recipe.describe(self._dim) | {"seed": int(np.min(self.seed))}

    def _fit_on_all(
        self, pieces: Sequence[Piece], *, journal: Journal | None, progress: bool
    ) -> Results:
        sentences = [Sentence(row, one.text, one.ids) for row, one in enumerate(pieces)]
        job = self
        if self.init is not None and self.split:  # a text's start does not suit part of it
            starts = random_starts([one.ids for one in pieces], self._dim, self.seed)
            for row, one in enumerate(pieces):
                starts[row] = self.init[one.text_index] if one.whole else starts[row]
            job = dataclasses.replace(self, init=starts)
        keyed = journal and journal.with_keys([one.key for one in pieces])
        results = job._fit(sentences, hosts.own_share(), keyed, progress)
        hosts.wait_for_all()
        for array in vars(results).values():
            hosts.exchange_shares(array)
        return results

    def _vectors(self, pieces: Sequence[Piece], results: Results, lines: np.ndarray) -> Vectors:
        text_index = np.array([one.text_index for one in pieces], int)
        checksums: list[int] = []
        for one in pieces:
            checksums.append(text_checksum(one.text, checksums[-1] if one.start else 0))
        return Vectors(
            z=results.z,
            recovered=results.status == Status.RECOVERED.code,
            status=names(results.status),
            margin=results.margin,
            loss=results.loss,
            evaluations=results.evaluations,
            text_index=text_index,
            piece=np.arange(len(pieces)) - np.searchsorted(text_index, text_index),
            pieces=np.bincount(text_index)[text_index],
            line=lines[text_index],
            text_checksum=np.array(checksums, np.uint32),
            model=self.engine.model.name,
            fingerprint=self.engine.model.fingerprint,
            injection=dict(self.engine.provenance.injection),
            beam=int(self.engine.recipe.beam),
            max_tokens=int(self.engine.max_tokens),
            fitting=self._fitting,
            revision=self.engine.model.revision,
        )

    @contextlib.contextmanager
    def _journal(
        self, sentences: Sequence[Sentence], output: PathLike | None
    ) -> Iterator[Journal | None]:
        """The journal beside `output`, which is removed when the block ends well."""
        texts = hashlib.sha256()
        for sentence in sentences:
            texts.update(json.dumps(sentence.text).encode())
        init = None if self.init is None else hashlib.sha256(self.init.tobytes()).hexdigest()[:12]
        identity = self._fitting | {
            "input": f"{len(sentences)} texts, sha256:{texts.hexdigest()[:12]}",
            "model": self.engine.model.fingerprint[:12],
            "init": init,
            "max_tokens": int(self.engine.max_tokens),
            "split": self.split,
            "hosts": jax.process_count(),
            **self.engine.provenance.injection,
        }
        hosts.check_same_on_all(
            "texts or settings", hashlib.sha256(repr(identity).encode()).digest()
        )
        if output is None or is_stream(Path(output)):
            yield None
            return
        suffix = f"-{jax.process_index()}" if jax.process_index() else ""
        folder = Path(f"{output}.partial{suffix}")
        with Journal.open(folder, self._dim, identity) as journal:
            if not jax.process_index():
                remove_temporaries(Path(output))
            yield journal
            hosts.wait_for_all()
            journal.remove()

    def _fit(
        self, sentences: Sequence[Sentence], rows: slice, journal: Journal | None, progress: bool
    ) -> Results:
        """Fits the sentences in `rows`, less what the journal holds."""
        results = Results(len(sentences), self._dim)
        for saved in journal.replay() if journal else ():
            results.record(saved)
        share, is_done = sentences[rows], (results.status != Status.RUNNING.code).tolist()
        remaining = [one for one in share if not is_done[one.row]]
        if len(remaining) < len(share):
            logger.info(f"resuming: {len(share) - len(remaining):,} of {len(share):,} are done")
        pending = []
        for sentence in remaining:
            if obstacle := self._obstacle(sentence):
                results.status[sentence.row] = obstacle.code
            else:
                pending.append(sentence)
        total, done = len(share), len(share) - len(pending)
        with (
            progress_bar(
                "encoding", unit="sentences", shown=progress, total=total, done=done
            ) as bar,
            contextlib.closing(self.engine.run(pending, self._begin)) as visits,
        ):
            for outcomes in visits:
                if outcomes:
                    if journal:
                        journal.append(outcomes)
                    results.record(outcomes)
                bar.update(len(outcomes.row) if outcomes else 0)
                hosts.check_others()
        return results

    def _obstacle(self, sentence: Sentence) -> Status | None:
        """Why no vector could give this sentence back."""
        if len(sentence.ids) > self.engine.max_tokens:
            return Status.TOO_LONG
        if self.engine.model.tokenizer.decode(sentence.ids.tolist()) != sentence.text:
            return Status.LOSSY_TOKENS
        return None

    def _begin(self, sentences: Sequence[Sentence]) -> tuple[np.ndarray, np.ndarray]:
        rows = [one.row for one in sentences]
        seeds = np.take(self.seed, rows) if np.ndim(self.seed) else np.full(len(rows), self.seed)
        if self.init is not None:
            return self.init[rows], seeds
        return random_starts([one.ids for one in sentences], self._dim, seeds), seeds
