"""Keeps the vectors and answers of a comparison on disk, and turns its counts into table rows."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import sentspace_jax as ss
from common.caching import cached_array
from sentspace_jax.analysis.recoverability import pd, wilson_interval

Row = dict[str, Any]
_RESAMPLES = 2000
# Decoding many short answers is quicker in wider batches than the default ones.
_PLAN = {"decode_hypotheses": 32}


def load_at_all_blocks(name: str) -> ss.SentenceSpace:
    """Loads a transformer at the default site of `learn`, so that all vectors share one space."""
    model = ss.load(name).model
    depth = model.network.architecture.depth  # type: ignore[attr-defined]
    return ss.load(model, site=f"block:2-{depth - 1}", plan=_PLAN)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One task or style on one model. Whatever it computes is kept in the output `folder`."""

    folder: Path
    space: ss.SentenceSpace
    case: str

    def learn(self, texts: Sequence[str] | None, **options: Any) -> ss.Vectors:
        """Learns a vector with the defaults, and prints its report."""
        output = self.folder / "vectors" / f"{self.case}.npz"
        output.parent.mkdir(exist_ok=True)
        try:
            vector = ss.learn(self.space.model, texts, output=output, progress=True, **options)
        except ss.NothingLearnedError as error:  # a comparison reports its failures too
            vector = error.vector
        print(f"{self.case}: {vector.report}\n", flush=True)
        return vector

    def vector(self, method: str, compute: Callable[[], ArrayLike]) -> np.ndarray:
        """Returns the vector [Z] of a baseline."""
        return cached_array(self.folder, (self.space.model.fingerprint, self.case, method), compute)

    def answers(self, z: np.ndarray | None, prompts: Sequence[str], **options: Any) -> list[str]:
        """Decodes greedily after each prompt, under z [Z] or with the plain model."""
        given = np.zeros(self.space.dim, np.float32) if z is None else z
        key = self.space.model.fingerprint, given.tobytes(), repr(list(prompts)), repr(options)
        found = cached_array(
            self.folder, key, lambda: self.space.decode(given, prompts=prompts, **options)
        )
        return found.tolist()

    def share(self, method: str, measure: str, passed: ArrayLike) -> Row:
        """Makes the row for the share of checks that passed, with its 95% Wilson interval."""
        flags = np.asarray(passed, bool)
        percent = 100 * flags.mean()
        low, high = wilson_interval(pd.Series([percent]), pd.Series([len(flags)]))
        return self._row(method, measure, flags.sum(), len(flags), low[0], high[0])

    def ratio(self, method: str, measure: str, passed: ArrayLike, reference: ArrayLike) -> Row:
        """Makes the row for one count over another on the same prompts.

        Its 95% interval comes from a paired bootstrap over the prompts.
        """
        pairs = np.array([passed, reference], bool)
        draws = np.random.default_rng(0).integers(len(pairs[0]), size=(_RESAMPLES, len(pairs[0])))
        counts, totals = pairs[:, draws].sum(axis=2)
        low, high = np.percentile(100 * counts / np.maximum(totals, 1), [2.5, 97.5])
        return self._row(method, measure, pairs[0].sum(), pairs[1].sum(), low, high)

    def _row(self, method: str, measure: str, count: int, of: int, low: float, high: float) -> Row:
        percents = {"percent": 100 * count / max(of, 1), "low": low, "high": high}
        row = {"case": self.case, "method": method, "measure": measure, "count": count, "of": of}
        return row | {name: round(float(value), 1) for name, value in percents.items()}
