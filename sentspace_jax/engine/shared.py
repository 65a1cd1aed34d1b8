"""One vector for many pairs of a prompt p and a text x:

    z* = argmin_z sum_i sum_t objective(logits(p_i, x_i<t, z), x_it)

It is one fit of `step.py`, whose every evaluation adds up all pairs, a batch at a time. So there
may be any number of them, and the batch size does not change what is minimised.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.engine.batching import by_length, map_batches, padded_length
from sentspace_jax.engine.cache.programs import result_shapes
from sentspace_jax.engine.engine import Engine
from sentspace_jax.engine.footprint import count_bytes
from sentspace_jax.fit import algorithm as parts
from sentspace_jax.fit.algorithm import DONE, SEARCHING, FitState
from sentspace_jax.fit.objectives import Evaluation
from sentspace_jax.fit.problem import Problem
from sentspace_jax.fit.readouts import Reading
from sentspace_jax.jax_utils.precision import matmul_precision
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.status import Status
from sentspace_jax.text.sentences import Piece


class SharedState(NamedTuple):
    """All that a shared fit needs to go on, on the host."""

    fit: FitState  # without a readout
    readouts: PyTree  # [N, ...]: each pair's memory of its readout policy


class SharedFit:
    """Fits one z to all the `texts`, of which there is at least one."""

    def __init__(self, engine: Engine, texts: Sequence[Piece]) -> None:
        self._engine, self._texts, self._problem = engine, texts, engine.problem()
        self._lengths = [engine.framing.positions(one.text_index, one.ids) for one in texts]
        plan, network = engine.plan, engine.model.network
        self._sizes = [padded_length(one, plan, network) for one in self._lengths]
        self._kept: dict[int, PyTree] = {}
        self.results: dict[str, Any] = {}  # z and each pair's fields, once the fit is DONE

    def init(self, z: np.ndarray, seed: int) -> SharedState:
        """The state at the start z [Z]."""
        first = take(self._engine.pad(self._texts[:1], self._lengths[0]), 0)
        fit = jax.device_get(_init(self._problem, first, z, np.uint32(seed)))
        return SharedState(fit._replace(readout=None), _stack([fit.readout] * len(self._texts)))

    def run(self, state: SharedState) -> Iterator[SharedState]:
        """Yields each state from which it could go on, until it has its `results`."""
        self._precompute()
        while not self.results:
            if state.fit.phase == SEARCHING:
                state = self._step(state)
            else:
                state = state._replace(fit=self._verify(state.fit))
            yield state

    def _precompute(self) -> None:
        """Keeps what no z changes, if the plan does and it fits in the memory."""
        plan, size = self._engine.plan, self._sizes[0]
        if not plan.keep_precomputed:
            return
        probe = take(self._engine.pad(self._texts[:1], size), 0)
        position = count_bytes(result_shapes(parts.precompute, self._problem, probe)) // size
        if sum(self._sizes) <= plan.streams * plan.table_rows(position):
            self._kept = dict(self._map(_precompute_pair))

    def _step(self, state: SharedState) -> SharedState:
        gradient, readings = np.zeros(len(state.fit.z)), {}
        for pair, (share, reading) in self._map(_evaluate_pair, state.fit, rows=state.readouts):
            gradient, readings[pair] = gradient + share, reading
        each = _in_order(readings)
        total = Reading(each.cotangent, _sum(each.biased), _sum(each.plain), each.exact.all(), None)
        fit = _advance(self._problem, state.fit, total, gradient.astype(np.float32))
        return SharedState(jax.device_get(fit), each.memory)

    def _verify(self, fit: FitState) -> FitState:
        """Measures and decodes every pair. One that fails sends all back to search."""
        measures = _in_order(dict(self._map(_measure_pair, fit.z)))
        fit = jax.device_get(_remeasured(self._problem, fit, _sum(measures), True))
        if fit.phase == SEARCHING:
            return fit
        (phase, status, bias, retry_below), found = self._decode(fit)
        if (phase == SEARCHING).any():
            bias = None if bias is None else bias.max(axis=0)
            phase = phase[phase == SEARCHING][0]
            return fit._replace(phase=phase, logit_bias=bias, retry_below=retry_below.min())
        names = [
            self._engine.judge_by_text(Status.from_code(code), take(found, pair), text).value
            for pair, (code, text) in enumerate(zip(status, self._texts, strict=True))
        ]
        self.results = {"z": fit.z, "status": np.array(names), "evaluations": fit.evaluations}
        self.results |= measures._asdict()
        return fit  # still a CANDIDATE, so that a resumed job finds these results again

    def _decode(self, fit: FitState) -> PyTree:
        engine, plan, pairs = self._engine, self._engine.plan, range(len(self._texts))
        beam = engine.recipe.beam
        limit = engine.cap if beam > 1 else max(self._lengths) + parts.DECODING_SLACK
        cap = plan.cache_length(limit, engine.cap)

        def lay_out(chosen: Sequence[int]) -> tuple[Tokens]:
            return (engine.pad([self._texts[pair] for pair in chosen], cap + 1),)

        ordered = sorted(pairs, key=self._lengths.__getitem__)
        groups, shared = [(ordered, plan.decode_rows(beam, cap, len(pairs)))], (self._problem, fit)
        return _in_order(dict(map_batches(_verify_pair, shared, groups, lay_out, plan, cap=cap)))

    def _map(
        self, function: Callable[..., PyTree], *shared: PyTree, rows: PyTree = None
    ) -> Iterator[tuple[int, PyTree]]:
        """`function(problem, *shared, tokens, precomputed or None, its row)` for each pair."""
        engine = self._engine

        def lay_out(pairs: Sequence[int]) -> tuple[PyTree, ...]:
            tokens = engine.pad([self._texts[pair] for pair in pairs], self._sizes[pairs[0]])
            return tokens, _stack([*map(self._kept.get, pairs)]), take(rows, list(pairs))

        groups = by_length(self._lengths, engine.plan)
        return map_batches(function, (self._problem, *shared), groups, lay_out, engine.plan)


_init, _remeasured = jax.jit(parts.init), jax.jit(parts.remeasured)


@jax.jit
def _advance(problem: Problem, fit: FitState, reading: Reading, gradient: Array) -> FitState:
    with matmul_precision(problem.precision):
        return parts.advance(problem, fit, parts.next_vector(problem, fit), reading, gradient)


def _precompute_pair(problem: Problem, tokens: Tokens, kept: PyTree, _: None = None) -> PyTree:
    return parts.precompute(problem, tokens) if kept is None else kept


def _evaluate_pair(
    problem: Problem, fit: FitState, tokens: Tokens, kept: PyTree, memory: PyTree
) -> tuple[Array, Reading]:
    precomputed = _precompute_pair(problem, tokens, kept)
    # No pair can end the fit by itself, so none asks for an exact reading of its own.
    own = _for_row(fit, tokens)._replace(readout=memory, retry_below=jnp.float32(-jnp.inf))
    with matmul_precision(problem.precision):
        noisy = parts.propose(problem, fit)[1]
        seen = parts.with_corruption(problem, tokens, own, precomputed)
        features, pullback = parts.forward_pass(problem, seen, noisy, tokens.length)
        reading = parts.read_out(problem, tokens, own, features)
        return pullback(reading.cotangent)[0], reading._replace(cotangent=jnp.zeros(0))


def _measure_pair(problem: Problem, z: Array, tokens: Tokens, kept: PyTree, _: None) -> Evaluation:
    return parts.measure(problem, tokens, _precompute_pair(problem, tokens, kept), z)


def _verify_pair(
    problem: Problem, fit: FitState, tokens: Tokens, *, cap: int
) -> tuple[list[Array], Hypotheses]:
    judged, found = parts.verify(problem, tokens, _for_row(fit, tokens), max_tokens=cap)
    return [getattr(judged, name) for name in parts.CHANGED_BY_VERIFY], found


def _for_row(fit: FitState, tokens: Tokens) -> FitState:
    """A batch's spare rows have no tokens, and ask for no work."""
    return fit._replace(phase=jnp.where(tokens.length > 0, fit.phase, DONE))


def _sum(each: Any) -> Any:
    return Evaluation(each.loss.sum(), each.margin.min())


def _stack(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def _in_order(by_pair: dict[int, PyTree]) -> PyTree:
    return _stack([by_pair[pair] for pair in sorted(by_pair)])
