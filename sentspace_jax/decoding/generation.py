"""Generating many texts: batches of samples or searches, each with its own prompt and vector."""

import collections
import functools
import numbers
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, Injection, LanguageModel, Model, PyTree, StepFunction, Tokens
from sentspace_jax.decoding.beam import Hypotheses, beam_search
from sentspace_jax.decoding.sampling import Sampler, sample
from sentspace_jax.errors import InputError, check_integer, check_not_negative, check_seed
from sentspace_jax.models.conditioning import Space, step_function
from sentspace_jax.runtime.batching import map_batches, pad_for
from sentspace_jax.runtime.limits import MAX_BEAM, MAX_SAMPLES
from sentspace_jax.runtime.trees import take
from sentspace_jax.text.sentences import Sentence, length_cap, longest_sentence

_Salt = tuple[int, int, int]  # with the seed, all that decides a draw's random key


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


def generate(
    space: Space,
    network: Model,
    prompts: Sequence[Sentence],
    z: np.ndarray,
    strategy: Strategy,
    max_tokens: int | None,
) -> Iterator[Generated]:
    """Continues each prompt under its row of z [N, Z], by at most `max_tokens`, in order.

    `network` is the space's own, or that with some units clamped.
    """
    plan, tokenizer, (sampler, beam, samples, seed) = space.plan, space.model.tokenizer, strategy
    limits = np.array([_limit(space.model, prompt, max_tokens) for prompt in prompts], np.int32)
    cap = longest_sentence(space.model, plan.bucket(int(limits.max(initial=0))))
    draws = _draws(prompts, z, 1 if beam else samples)

    def lay_out(chosen: Sequence[tuple[Sentence, _Salt]]) -> tuple[PyTree, ...]:
        rows = [prompt.row for prompt, _ in chosen]
        tokens = pad_for(tokenizer, [prompt.ids for prompt, _ in chosen], cap + 1)
        return z[rows], tokens, limits[rows], np.array([salt for _, salt in chosen], np.uint32)

    shared = network, space.injection, sampler, np.uint32(seed)
    groups = [(draws, plan.decode_rows(beam or 1, cap, len(draws)))]
    options: dict[str, Any] = {"end_ids": tuple(tokenizer.end_ids), "beam": beam}
    options["best"] = samples if beam else 1
    for (prompt, _), found in map_batches(_continue, shared, groups, lay_out, plan, **options):
        for tokens, length, log_prob, finished in zip(*found, strict=True):
            if log_prob != -np.inf:  # a beam may find fewer than were asked for
                ids = tokens[:length].tolist()
                text, new = tokenizer.decode(ids), ids[len(prompt.ids) :]
                yield Generated(text, prompt.text, new, float(log_prob), bool(finished), prompt.row)


def _limit(model: LanguageModel, prompt: Sentence, max_tokens: int | None) -> int:
    """The cap on the prompt and its continuation together."""
    cap, left = length_cap(model, max_tokens), longest_sentence(model) - len(prompt.ids)
    if left < (max_tokens or 1):
        raise InputError(
            f"a prompt of {len(prompt.ids):,} tokens leaves {max(left, 0):,} to generate: "
            f"this model's texts have at most {longest_sentence(model):,}"
        )
    return len(prompt.ids) + min(cap, left)


def _draws(prompts: Sequence[Sentence], z: np.ndarray, count: int) -> list[tuple[Sentence, _Salt]]:
    """A draw is known by its prompt, its vector and its number, never by its place in the job."""
    drawn: collections.Counter[tuple[int, int]] = collections.Counter()
    draws = []
    for prompt in prompts:
        source = zlib.crc32(prompt.ids.tobytes()), zlib.crc32(z[prompt.row].tobytes())
        draws += [(prompt, (*source, drawn[source] + number)) for number in range(count)]
        drawn[source] += count
    return draws


def _continue(
    network: Model,
    injection: Injection,
    sampler: Sampler,
    seed: Array,
    z: Array,
    prompt: Tokens,
    limit: Array,
    salt: Array,
    *,
    end_ids: tuple[int, ...],
    beam: int | None,
    best: int,
) -> Hypotheses:
    step, cap = _prompted(step_function(network, injection, z), prompt), len(prompt.inputs) - 1
    state = network.initial_state(cap + 1), jnp.int32(0)
    common: PyTree = {"start_id": prompt.inputs[0], "end_ids": end_ids, "max_tokens": cap}
    if beam:
        return beam_search(step, state, width=beam, best=best, limit=limit, **common).best
    key = functools.reduce(jax.random.fold_in, salt, jax.random.key(seed))
    return Hypotheses(*take(sample(step, state, key, sampler=sampler, limit=limit, **common), None))


def _prompted(step: StepFunction, prompt: Tokens) -> StepFunction:
    """A model that is certain of the prompt's tokens, so that any decoder says them first."""

    def prompted(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        inner, position = state
        inner, logits = step(inner, token)
        forced = jnp.where(jnp.arange(len(logits)) == prompt.targets[position], 0.0, -jnp.inf)
        return (inner, position + 1), jnp.where(position < prompt.length - 1, forced, logits)

    return prompted
