"""One encoding job, from sentences to vectors: starts, hosts, journal and progress."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.base import Injection, LanguageModel, Model, is_costly
from sentspace_jax.decoding.decoder import Decoder
from sentspace_jax.files import PathLike, is_stream, remove_temporaries
from sentspace_jax.fitting.driver import Job, Outcome, fit_sentences
from sentspace_jax.fitting.journal import Journal
from sentspace_jax.fitting.preconditioner import Preconditioner
from sentspace_jax.fitting.recipes import Recipe
from sentspace_jax.fitting.regularizer import regularize, regularizing_evaluations
from sentspace_jax.fitting.results import Results
from sentspace_jax.fitting.rounds import Problem
from sentspace_jax.fitting.splitting import fit_in_pieces
from sentspace_jax.runtime import devices, hosts
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.status import Status
from sentspace_jax.text.pieces import Piece
from sentspace_jax.text.sentences import Sentence
from sentspace_jax.vectors import Vectors, text_checksum

logger = logging.getLogger(__name__)

_START_SCALE = 0.01


def random_start(ids: np.ndarray, dim: int, seed: int) -> np.ndarray:
    """Small Gaussian noise that depends on the seed and the sentence, not on its place in a job."""
    random = np.random.RandomState([seed, len(ids), *ids.tolist()])
    return (_START_SCALE * random.standard_normal(dim)).astype(np.float32)


def pose_problem(
    network: Model,
    injection: Injection,
    recipe: Recipe,
    preconditioner: Callable[[], Preconditioner],
) -> Problem:
    """A recipe in the form that compiled code takes. It calls `preconditioner` only if needed."""
    return Problem(
        network=network,
        injection=injection,
        preconditioner=preconditioner() if recipe.precondition else None,
        objective=recipe.objective,
        solver=recipe.solver,
        steps=recipe.steps,
        safe_margin=recipe.safe_margin if recipe.early_stop else math.inf,
        round_length=recipe.round_length,
        handicap=recipe.handicap,
        most_evaluations=recipe.evaluations or Problem.most_evaluations,
        shortlist_size=min(recipe.shortlist, len(network.readout.bias)),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Encoder:
    """Fits sentences under one model, injection and recipe."""

    model: LanguageModel
    injection: Injection
    described_injection: dict[str, Any]
    recipe: Recipe
    preconditioner: Callable[[], Preconditioner]  # called only if the recipe needs it
    seed: int
    init: np.ndarray | None
    max_tokens: int
    batch_size: int | None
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
                sizes = {"dim": self.injection.dim, "max_tokens": self.max_tokens}
                pieces, results = fit_in_pieces(pieces, fit, self.model.tokenizer, **sizes)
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
    def _fitting(self) -> dict[str, Any]:
        return self.recipe.describe() | {"seed": int(self.seed)}

    def _fit_on_all(
        self, pieces: Sequence[Piece], *, journal: Journal | None, progress: bool
    ) -> Results:
        sentences = [Sentence(row, one.text, one.ids) for row, one in enumerate(pieces)]
        encoder = self
        if self.init is not None and self.split:  # a text's start does not suit part of it
            starts = [
                self.init[one.text_index] if one.whole else self._random_start(one.ids)
                for one in pieces
            ]
            encoder = dataclasses.replace(self, init=np.stack(starts))
        keyed = journal and journal.with_keys([one.key for one in pieces])
        results = encoder._fit(sentences, hosts.own_share(), keyed, progress)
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
            status=np.array([status.value for status in Status])[results.status],
            margin=results.margin,
            loss=results.loss,
            evaluations=results.evaluations,
            text_index=text_index,
            piece=np.arange(len(pieces)) - np.searchsorted(text_index, text_index),
            pieces=np.bincount(text_index)[text_index],
            line=lines[text_index],
            text_checksum=np.array(checksums, np.uint32),
            model=self.model.name,
            fingerprint=self.model.fingerprint,
            injection=dict(self.described_injection),
            beam=int(self.recipe.beam),
            max_tokens=int(self.max_tokens),
            fitting=self._fitting,
            revision=self.model.revision,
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
            "model": self.model.fingerprint[:12],
            "init": init,
            "max_tokens": int(self.max_tokens),
            "split": self.split,
            "hosts": jax.process_count(),
            **self.described_injection,
        }
        hosts.check_same_on_all(
            "texts or settings", hashlib.sha256(repr(identity).encode()).digest()
        )
        if output is None or is_stream(Path(output)):
            yield None
            return
        suffix = f"-{jax.process_index()}" if jax.process_index() else ""
        folder = Path(f"{output}.partial{suffix}")
        with Journal.open(folder, self.injection.dim, identity) as journal:
            if not jax.process_index():
                remove_temporaries(Path(output))
            yield journal
            hosts.wait_for_all()
            journal.remove()

    def _fit(
        self, sentences: Sequence[Sentence], rows: slice, journal: Journal | None, progress: bool
    ) -> Results:
        """Fits the sentences in `rows`, less what the journal holds."""
        results = Results(len(sentences), self.injection.dim)
        for outcome in journal.replay() if journal else ():
            results.record(outcome)
        share = sentences[rows]
        remaining = [one for one in share if results.status[one.row] == Status.RUNNING.code]
        if len(remaining) < len(share):
            logger.info(f"resuming: {len(share) - len(remaining):,} of {len(share):,} are done")
        pending = []
        for sentence in remaining:
            if obstacle := self._obstacle(sentence):
                results.status[sentence.row] = obstacle.code
            else:
                pending.append(sentence)
        done = len(share) - len(pending)
        with progress_bar(
            "encoding", unit="sentences", shown=progress, total=len(share), done=done
        ) as bar:
            for outcomes in self._outcomes(pending):
                if journal:
                    journal.append(outcomes)
                for outcome in outcomes:
                    results.record(outcome)
                bar.update(len(outcomes))
        return results

    def _outcomes(self, sentences: Sequence[Sentence]) -> Iterator[list[Outcome]]:
        recipe = self.recipe
        if not (recipe.norm_penalty or recipe.noise):
            yield from fit_sentences(self._job(sentences, self._start)) if sentences else ()
            return
        mesh, spent = devices.row_mesh(jax.local_devices()), regularizing_evaluations(recipe)
        size = devices.batch_positions(mesh, self.model.network, self.injection.dim)
        size //= 8 if is_costly(self.model.network) else 2
        # Sentences of like length fill their batches, and each part reaches the journal.
        sentences = sorted(sentences, key=lambda one: len(one.ids))
        for first in range(0, len(sentences), size):
            part = sentences[first : first + size]
            moved = regularize(
                self.model,
                self.injection,
                self.preconditioner(),
                recipe,
                part,
                self._start,
                seed=self.seed,
                batch_size=self.batch_size,
            )
            for outcomes in fit_sentences(self._job(part, functools.partial(_start_in, moved))):
                yield [one._replace(evaluations=one.evaluations + spent) for one in outcomes]

    def _obstacle(self, sentence: Sentence) -> Status | None:
        """Why no vector could give this sentence back."""
        if len(sentence.ids) > self.max_tokens:
            return Status.TOO_LONG
        if self.model.tokenizer.decode(sentence.ids.tolist()) != sentence.text:
            return Status.LOSSY_TOKENS
        return None

    def _start(self, sentence: Sentence) -> np.ndarray:
        return self._random_start(sentence.ids) if self.init is None else self.init[sentence.row]

    def _random_start(self, ids: np.ndarray) -> np.ndarray:
        return random_start(ids, self.injection.dim, self.seed)

    def _job(self, sentences: Sequence[Sentence], start: Callable[[Sentence], np.ndarray]) -> Job:
        decoder = Decoder(
            self.model,
            self.injection,
            beam=self.recipe.beam,
            max_tokens=self.max_tokens,
            count=len(sentences),
        )
        problem = pose_problem(self.model.network, self.injection, self.recipe, self.preconditioner)
        return Job(problem, self.model.tokenizer, decoder, sentences, start, self.batch_size)


def _start_in(starts: dict[int, np.ndarray], sentence: Sentence) -> np.ndarray:
    return starts[sentence.row]
