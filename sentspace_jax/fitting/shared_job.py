"""An encoding job whose texts share one vector: its start, its snapshots and its progress."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.fitting.job import Job
from sentspace_jax.fitting.shared import SharedFit
from sentspace_jax.fitting.splitting import Piece
from sentspace_jax.fitting.starts import random_starts
from sentspace_jax.runtime.progress import progress_bar
from sentspace_jax.storage.files import PathLike, is_stream
from sentspace_jax.storage.journal import resumable_file
from sentspace_jax.storage.snapshot import Snapshot
from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)


class SharedJob(Job):
    """Its `init`, if any, is [1, Z]."""

    def encode(
        self, texts: Sequence[Piece], lines: np.ndarray, output: PathLike | None, progress: bool
    ) -> Vectors:
        """Keeps the fit's latest state beside any `output`."""
        if jax.process_count() > 1:
            raise InputError("a shared vector is fitted on one host, with all of its devices")
        if not texts:
            raise InputError("a shared vector needs at least one text")
        with contextlib.ExitStack() as stack:
            snapshot = None
            if output is not None and not is_stream(Path(output)):
                identity = self._identity(texts) | {"shared": True}
                folder = Path(f"{output}.partial")
                snapshot = Snapshot(stack.enter_context(resumable_file(folder, identity)))
                self._claim(Path(output), texts)
            vectors = self._fit_together(texts, snapshot, progress)
            vectors.line[:] = lines
            if output is not None:
                vectors.save(output)
        return vectors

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
        engine, seed = self.engine, int(self.seed)
        every_id = np.sort(np.concatenate([one.ids for one in texts]))  # whatever their order
        starts = random_starts([every_id], engine.injection.dim, seed)
        fit = SharedFit(engine, texts)
        state = fit.init((starts if self.init is None else self.init)[0], seed)
        if snapshot and (state := snapshot.restore(state)).fit.evaluations:
            logger.info(f"resuming: {state.fit.evaluations:,} evaluations are done")
        done = int(state.fit.evaluations)
        with progress_bar("fitting", unit="evaluations", shown=progress, done=done) as bar:
            try:
                for state in fit.run(state):  # noqa: B020 (the latest is saved below)
                    loss, margin = state.fit.evaluation
                    bar.set_postfix_str(f"loss {loss:.4g}, margin {margin:.2f}", refresh=False)
                    bar.update(int(state.fit.evaluations) - bar.n)
                    if snapshot:
                        snapshot.save(state, now=bool(fit.results))
            except KeyboardInterrupt:
                if snapshot and state.fit.evaluations:
                    snapshot.save(state, now=True)
                raise
        return fit.results
