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
from sentspace_jax.fitting.engine import Engine
from sentspace_jax.fitting.former import announce, former_recipes
from sentspace_jax.fitting.splitting import Piece, fit_in_pieces
from sentspace_jax.fitting.starts import random_starts
from sentspace_jax.runtime import hosts
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.status import Status
from sentspace_jax.storage.files import PathLike, is_stream, remove_temporaries
from sentspace_jax.storage.journal import (
    FIELDS,
    Journal,
    holds_first_release_rows,
    is_recorded,
    resumable_file,
)
from sentspace_jax.storage.records import digest
from sentspace_jax.storage.vectors import Vectors, other_job, text_checksum
from sentspace_jax.text.sentences import Sentence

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
        self, texts: Sequence[Piece], lines: np.ndarray, output: PathLike | None, progress: bool
    ) -> Vectors:
        """Shares the sentences among all hosts, and keeps a journal beside any `output`."""
        engine, host, journal, job = self.engine, jax.process_index(), None, self
        identity = self._identity(texts)
        hosts.check_same_on_all("texts or settings", identity)

        def fit(pieces: Sequence[Piece]) -> Vectors:
            vectors = job._fit(pieces, hosts.own_share(), journal, progress and host == 0)
            hosts.wait_for_all()
            for name in FIELDS:
                hosts.exchange_shares(getattr(vectors, name))
            return vectors

        with contextlib.ExitStack() as stack:
            if output is not None and not is_stream(Path(output)):
                folder = Path(f"{output}.partial-{host}" if host else f"{output}.partial")
                job, identity = self._as_begun(folder, identity)
                rows = stack.enter_context(resumable_file(folder, identity))
                journal = Journal(rows, engine.injection.dim)
                if host == 0:
                    self._claim(Path(output), texts)
            if self.split:
                sizes = engine.injection.dim, engine.max_tokens
                vectors = job._label(*fit_in_pieces(texts, fit, engine.model.tokenizer, *sizes))
            else:
                vectors = job._label(texts, fit(texts))
            vectors.line[:] = lines[vectors.text_index]
            if output is not None and host == 0:
                vectors.save(output)
            hosts.wait_for_all()  # only then may the journals go
        return vectors

    def encode_alone(self, sentences: Sequence[Sentence | Piece]) -> Vectors:
        """Fits them all on this host, while other hosts have work of their own."""
        pieces = [Piece(row, *one[1:]) for row, one in enumerate(sentences)]
        return self._fit_alone(pieces)

    def _claim(self, output: Path, texts: Sequence[Piece]) -> None:
        """Under the job's lock, and before the work, while Ctrl-C can still keep an older file."""
        remove_temporaries(output)
        known = (one.known_by for one in texts)
        if other := other_job(output, known, self.engine.provenance, self.engine.framing):
            logger.warning(f"{output} holds the vectors of {other}, and will be replaced")

    def _fit_alone(self, pieces: Sequence[Piece]) -> Vectors:
        return self._label(pieces, self._fit(pieces, slice(None), None, progress=False))

    @functools.cached_property
    def _fitting(self) -> dict[str, Any]:
        described = self.engine.recipe.describe(self.engine.injection.dim)
        return described | {"seed": int(np.min(self.seed))}

    def _identity(self, sentences: Sequence[Piece]) -> dict[str, Any]:
        texts, framing = hashlib.sha256(), self.engine.framing
        for sentence in sentences:
            texts.update(json.dumps(sentence.known_by).encode())
        framed: dict[str, Any] = {} if framing.end else {"end": False}
        if framing.prompts is not None:
            framed["prompts"] = f"sha256:{digest(framing.to_json(), 12)}"
            framed["chat"] = framing.chat
        init = None if self.init is None else hashlib.sha256(self.init.tobytes()).hexdigest()[:12]
        return self._fitting | {
            "input": f"{len(sentences)} texts, sha256:{texts.hexdigest()[:12]}",
            "model": self.engine.model.fingerprint[:12],
            "init": init,
            "max_tokens": int(self.engine.max_tokens),
            "split": self.split,
            "hosts": jax.process_count(),
            **self.engine.provenance.injection,
            **framed,
        }

    def _as_begun(self, folder: Path, identity: dict[str, Any]) -> tuple["Job", dict[str, Any]]:
        """This job and its identity, under its former recipe if `folder` was begun with that."""
        if holds_first_release_rows(folder) and not is_recorded(folder, identity):
            rest = {name: identity[name] for name in identity.keys() - self._fitting.keys()}
            for recipe in former_recipes(self.engine.recipe, self.engine.model.network):
                engine = dataclasses.replace(self.engine, recipe=recipe)
                job = dataclasses.replace(self, engine=engine)
                if is_recorded(folder, job._fitting | rest):
                    announce(folder)
                    return job, job._fitting | rest
        return self, identity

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
                hosts.check_others()
        return vectors

    def _obstacle(self, piece: Piece) -> Status | None:
        """Why no vector could give this text back."""
        if len(piece.ids) > self.engine.max_tokens:
            return Status.TOO_LONG
        if self.engine.model.tokenizer.decode(ids := piece.ids.tolist()) != piece.text:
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
        return dataclasses.replace(
            vectors,
            recovered=vectors.status == Status.RECOVERED,
            text_index=text_index,
            piece=np.arange(len(pieces)) - np.searchsorted(text_index, text_index),
            pieces=np.bincount(text_index)[text_index],
            text_checksum=np.array(checksums, np.uint32),
            fitting=self._fitting | start_record(self.engine.model),
            weights_signature=self.engine.model.weights_signature,
            framing=framing,
            by_ids=by_ids if by_ids.any() else None,
            text_length=lengths,
        )
