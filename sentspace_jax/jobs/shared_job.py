"""An encoding job whose texts share one vector: its start, its snapshots and its progress."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.engine.shared import SharedFit, SharedState
from sentspace_jax.errors import InputError
from sentspace_jax.fit.starts import random_starts
from sentspace_jax.jobs.job import Job
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.storage.snapshot import Snapshot
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.sentences import Piece

logger = logging.getLogger(__name__)


class SharedJob(Job):
    """Its `init`, if any, is [1, Z]."""

    def _settings(self, sentences: Sequence[Piece]) -> dict[str, Any]:
        if jax.process_count() > 1:
            raise InputError("a shared vector is fitted on one host, with all of its devices")
        if not sentences:
            raise InputError("a shared vector needs at least one text")
        return super()._settings(sentences) | {"shared": True}

    def _fit_all(self, texts: Sequence[Piece], saved_rows: Path | None, progress: bool) -> Vectors:
        """Keeps the fit's latest state in any file `saved_rows`."""
        snapshot = None if saved_rows is None else Snapshot(saved_rows)
        return self._fit_together(texts, snapshot, progress)

    def _fit_alone(self, pieces: Sequence[Piece]) -> Vectors:
        return self._fit_together(pieces, None, progress=False)

    def _fit_together(
        self, texts: Sequence[Piece], snapshot: Snapshot | None, progress: bool
    ) -> Vectors:
        """A text that no vector could give back is left out, with its status."""
        engine = self.engine
        z = np.zeros((1, engine.injection.dim), np.float32)
        unfilled = np.broadcast_to(z, (len(texts), z.shape[1]))
        vectors = Vectors.unfitted(
            unfilled, engine.provenance, engine.recipe.beam, engine.max_tokens
        )
        rows = []
        for row, text in enumerate(texts):
            if obstacle := self._obstacle(text):
                vectors.status[row] = obstacle
            else:
                rows.append(row)
        if rows:
            results = self._run([texts[row] for row in rows], snapshot, progress)
            z[0] = results.pop("z")
            for name, values in results.items():
                getattr(vectors, name)[rows] = values
        return dataclasses.replace(self._label(texts, vectors), z=z, shared=True)

    def _run(
        self, texts: Sequence[Piece], snapshot: Snapshot | None, progress: bool
    ) -> dict[str, np.ndarray]:
        fit = SharedFit(self.engine, texts)
        state = self._first_state(fit, texts, snapshot)
        done = int(state.fit.evaluations)
        with progress_bar("fitting", unit="evaluations", shown=progress, done=done) as bar:
            try:
                for state in fit.run(state):  # noqa: B020 (the latest is saved below)
                    loss, margin = state.fit.measures
                    bar.set_postfix_str(f"loss {loss:.4g}, margin {margin:.2f}", refresh=False)
                    bar.update(int(state.fit.evaluations) - bar.n)
                    if snapshot:
                        snapshot.save(state.fit.z, state, now=bool(fit.results))
            except KeyboardInterrupt:
                if snapshot and state.fit.evaluations:
                    snapshot.save(state.fit.z, state, now=True)
                raise
        return fit.results

    def _first_state(
        self, fit: SharedFit, texts: Sequence[Piece], snapshot: Snapshot | None
    ) -> SharedState:
        """The snapshot's state, or else a new one at the snapshot's vector or the job's start."""
        dim, seed = self.engine.injection.dim, int(self.seed)
        every_id = np.sort(np.concatenate([one.ids for one in texts]))  # whatever their order
        starts = random_starts([every_id], dim, seed) if self.init is None else self.init
        fresh = fit.init(starts[0], seed)
        if snapshot is None:
            return fresh
        restored = snapshot.restore(fresh)
        if restored is not None:
            logger.info(f"resuming: {restored.fit.evaluations:,} evaluations are done")
            return restored
        best = snapshot.best_vector(dim)
        if best is None:
            return fresh
        logger.info("resuming from the best vector so far")
        return fit.init(best, seed)
