"""Generating many texts: batches of samples or searches, each with its own prompt and vector."""

import collections
import numbers
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, Injection, LanguageModel, Model, PyTree, StepFunction
from sentspace_jax.decoding.beam import Hypotheses, beam_search
from sentspace_jax.decoding.decoder import length_cap
from sentspace_jax.decoding.sampling import Sampler, sample
from sentspace_jax.decoding.teacher_forcing import longest_sentence
from sentspace_jax.errors import InputError, check_integer, check_not_negative, check_seed
from sentspace_jax.models.conditioning import step_function
from sentspace_jax.runtime import devices
from sentspace_jax.runtime.batching import pad_rows
from sentspace_jax.runtime.limits import MAX_BEAM, MAX_SAMPLES
from sentspace_jax.runtime.plan import Plan
from sentspace_jax.runtime.trees import take
from sentspace_jax.text.sentences import Sentence


class Generated(NamedTuple):
    """One generated text."""

    text: str  # the prompt and what follows it
    prompt: str  # after the model's preprocessing
    ids: list[int]  # of what follows the prompt, without the end token
    log_prob: float  # of those and any end token, under the model at temperature 1
    finished: bool  # it reached an end token
    source: int  # which prompt or vector it came from


class Strategy(NamedTuple):
    """How texts are chosen: `samples` draws, or that many of a beam's best."""

    sampler: Sampler
    beam: int | None
    samples: int
    seed: int


def make_strategy(
    *,
    samples: int = 1,
    seed: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    beam: int | None = None,
) -> Strategy:
    """Refuses settings that are out of range, or that contradict each other."""
    check_integer("samples", samples, 1, MAX_SAMPLES)
    check_seed("seed", seed)
    check_not_negative("temperature", temperature)
    if not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
        raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
    if top_k is not None:
        check_integer("top_k", top_k, 1)
    if beam is not None:
        check_integer("beam", beam, 1, MAX_BEAM)
        if (temperature, top_k, top_p) != (1, None, 1):
            raise InputError("a beam does not sample, so it takes no temperature, top_k or top_p")
        if samples > beam:
            raise InputError(f"a beam of {beam} gives at most {beam} texts, not {samples}")
    sampler = Sampler(float(temperature), min(int(top_k or 0), 2**30), float(top_p))
    return Strategy(sampler, beam, int(samples), int(seed))


class _Row(NamedTuple):
    z: PyTree  # [Z]
    prompt: PyTree  # [room]
    prompt_length: PyTree
    limit: PyTree
    salt: PyTree  # [3]: with the seed, all that decides the row's random key


def generate(
    model: LanguageModel,
    injection: Injection,
    plan: Plan,
    prompts: Sequence[Sentence],
    z: np.ndarray,
    strategy: Strategy,
    max_tokens: int | None,
) -> Iterator[Generated]:
    """Continues each prompt under its row of z [N, Z], by at most `max_tokens`, in order."""
    limits = [_limit(model, prompt, max_tokens) for prompt in prompts]
    room = min(plan.bucket(max(limits, default=0)), longest_sentence(model))
    jobs = _jobs(prompts, z, 1 if strategy.beam else strategy.samples)
    mesh, rows = plan.mesh, plan.row_shards * plan.decode_rows(strategy.beam or 1, room, len(jobs))
    shared = model.network, injection, strategy.sampler, np.uint32(strategy.seed)
    shared = devices.resident(shared, mesh)
    run = devices.map_rows(
        _continue,
        mesh,
        start_id=model.tokenizer.start_id,
        end_ids=model.tokenizer.end_ids,
        beam=strategy.beam,
        best=strategy.samples if strategy.beam else 1,
    )
    for start in range(0, len(jobs), rows):
        chosen, salts = zip(*jobs[start : start + rows], strict=True)
        batch = _Row(
            z=z[[one.row for one in chosen]],
            prompt=np.stack([np.pad(one.ids, (0, room - len(one.ids))) for one in chosen]),
            prompt_length=np.array([len(one.ids) for one in chosen], np.int32),
            limit=np.array([limits[one.row] for one in chosen], np.int32),
            salt=np.array(salts, np.uint32),
        )
        found = run(shared, _Row(*(pad_rows(part, rows) for part in batch)))
        for index, prompt in enumerate(chosen):
            for tokens, length, log_prob, finished in zip(*take(found, index), strict=True):
                if log_prob == -np.inf:  # a beam that found fewer than were asked for
                    continue
                ids = tokens[:length].tolist()
                text, new = model.tokenizer.decode(ids), ids[len(prompt.ids) :]
                yield Generated(text, prompt.text, new, float(log_prob), bool(finished), prompt.row)


def _limit(model: LanguageModel, prompt: Sentence, max_tokens: int | None) -> int:
    """The cap on the prompt and its continuation together."""
    cap, left = length_cap(model, max_tokens), longest_sentence(model) - len(prompt.ids)
    if left < (max_tokens or 1):
        raise InputError(
            f"a prompt of {len(prompt.ids):,} tokens leaves room for {max(left, 0):,} more: "
            f"this model's texts have at most {longest_sentence(model):,}"
        )
    return len(prompt.ids) + min(cap, left)


def _jobs(
    prompts: Sequence[Sentence], z: np.ndarray, draws: int
) -> list[tuple[Sentence, tuple[int, int, int]]]:
    """A draw is known by its prompt, its vector and its number, never by its place in the job."""
    drawn: collections.Counter[tuple[int, int]] = collections.Counter()
    jobs = []
    for prompt in prompts:
        source = zlib.crc32(prompt.ids.tobytes()), zlib.crc32(z[prompt.row].tobytes())
        jobs += [(prompt, (*source, drawn[source] + draw)) for draw in range(draws)]
        drawn[source] += draws
    return jobs


def _continue(
    shared: tuple[Model, Injection, Sampler, Array],
    row: _Row,
    *,
    start_id: int,
    end_ids: tuple[int, ...],
    beam: int | None,
    best: int,
) -> Hypotheses:
    network, injection, sampler, seed = shared
    step = _prompted(step_function(network, injection, row.z), row.prompt, row.prompt_length)
    state = network.initial_state(len(row.prompt) + 1), jnp.int32(0)
    common: PyTree = {"start_id": start_id, "end_ids": end_ids, "max_tokens": len(row.prompt)}
    if beam:
        return beam_search(step, state, width=beam, best=best, limit=row.limit, **common).best
    key = jax.random.key(seed)
    for salt in row.salt:
        key = jax.random.fold_in(key, salt)
    drawn = sample(step, state, key, sampler=sampler, limit=row.limit, **common)
    return Hypotheses(*take(drawn, None))


def _prompted(step: StepFunction, prompt: Array, length: Array) -> StepFunction:
    """A model that is certain of the prompt's tokens, so that any decoder says them first."""

    def prompted(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        inner, position = state
        inner, logits = step(inner, token)
        forced = jnp.where(jnp.arange(len(logits)) == prompt[position], 0.0, -jnp.inf)
        return (inner, position + 1), jnp.where(position < length, forced, logits)

    return prompted
