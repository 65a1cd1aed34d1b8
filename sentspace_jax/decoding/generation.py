"""Generating many texts: batches of samples or searches, each with its own prompt and vector."""

import collections
import dataclasses
import functools
import numbers
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import Array, Injection, LanguageModel, Model, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses
from sentspace_jax.decoding.prompting import Draw, search_after
from sentspace_jax.decoding.sampling import Sampler
from sentspace_jax.decoding.token_healing import heal_prompts
from sentspace_jax.errors import InputError, check_integer, check_not_negative, check_seed
from sentspace_jax.models.conditioning import Space
from sentspace_jax.runtime.batching import map_batches
from sentspace_jax.runtime.limits import MAX_BEAM, MAX_SAMPLES
from sentspace_jax.storage.framing import PLAIN, Framing, Prompt
from sentspace_jax.text.sentences import length_cap, longest_sentence

_Salt = tuple[int, int, int]  # with the seed, all that decides a draw's random key


class Generated(NamedTuple):
    """One generated text."""

    text: str  # the prompt and what follows it; in a chat, the answer alone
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
    framing: Framing,
    z: np.ndarray,
    strategy: Strategy,
    max_tokens: int | None,
    fitted: Framing = PLAIN,
) -> Iterator[Generated]:
    """Continues each prompt under its row of z [N, Z], by at most `max_tokens`, in order.

    `network` is the space's own, or that with some units clamped. The prompts that z was `fitted`
    under are read as they were then, even if they end in a space.
    """
    plan, model, (sampler, beam, samples, seed) = space.plan, space.model, strategy
    given = framing.prompts or [Prompt("", (model.tokenizer.start_id,))] * len(z)
    prompts, healed, after_space = heal_prompts(model, given, framing.chat, fitted)
    framing = dataclasses.replace(framing, prompts=prompts, end=True)
    limits = np.array([_limit(model, len(one.ids) - 1, max_tokens) for one in prompts], np.int32)
    cap = longest_sentence(model, plan.bucket(int(limits.max(initial=0))))
    draws = _draws(prompts, z, 1 if beam else samples)

    def lay_out(chosen: Sequence[tuple[int, _Salt]]) -> tuple[PyTree, ...]:
        rows, salts = map(list, zip(*chosen, strict=True))
        tokens = framing.take(rows).pad(model.tokenizer, [[]] * len(rows), cap + 1)
        return z[rows], tokens, healed[rows], limits[rows], np.array(salts, np.uint32)

    shared = network, space.injection, sampler, np.uint32(seed), after_space
    groups = [(draws, plan.decode_rows(beam or 1, cap, len(draws)))]
    options: dict[str, Any] = {"end_ids": framing.end_ids(model.tokenizer), "beam": beam}
    options["best"] = samples if beam else 1
    for (row, _), found in map_batches(_continue, shared, groups, lay_out, plan, **options):
        before, shown = () if framing.chat else prompts[row].ids[1:], _shown(model, prompts[row])
        for tokens, length, log_prob, finished in zip(*found, strict=True):
            if log_prob != -np.inf:  # a beam may find fewer than were asked for
                ids = tokens[:length].tolist()
                text = model.tokenizer.decode([*before, *ids])
                yield Generated(text, shown, ids, float(log_prob), bool(finished), row)


def _shown(model: LanguageModel, prompt: Prompt) -> str:
    """As text. Of a list of messages, the last."""
    given = prompt.given
    if isinstance(given, str):
        return model.preprocess(given)
    is_conversation = given and isinstance(given[-1], dict)
    return given[-1]["content"] if is_conversation else model.tokenizer.decode(given)


def _limit(model: LanguageModel, prompt_length: int, max_tokens: int | None) -> int:
    """The cap on the prompt and its continuation together."""
    cap, left = length_cap(model, max_tokens), longest_sentence(model) - prompt_length
    if left < (max_tokens or 1):
        raise InputError(
            f"a prompt of {prompt_length:,} tokens leaves {max(left, 0):,} to generate: "
            f"this model's texts have at most {longest_sentence(model):,}"
        )
    return prompt_length + min(cap, left)


def _draws(prompts: Sequence[Prompt], z: np.ndarray, count: int) -> list[tuple[int, _Salt]]:
    """A draw is known by its prompt, its vector and its number, never by its place in the job."""
    drawn: collections.Counter[tuple[int, int]] = collections.Counter()
    draws = []
    for row, prompt in enumerate(prompts):
        ids = np.array(prompt.ids[1:], np.int32)
        source = zlib.crc32(ids.tobytes()), zlib.crc32(z[row].tobytes())
        draws += [(row, (*source, drawn[source] + number)) for number in range(count)]
        drawn[source] += count
    return draws


def _continue(
    network: Model,
    injection: Injection,
    sampler: Sampler,
    seed: Array,
    after_space: Array | None,
    z: Array,
    prompt: Tokens,
    healed: Array,
    limit: Array,
    salt: Array,
    *,
    end_ids: tuple[int, ...],
    beam: int | None,
    best: int,
) -> Hypotheses:
    key = functools.reduce(jax.random.fold_in, salt, jax.random.key(seed))
    return search_after(
        network,
        injection,
        z,
        prompt,
        end_ids=end_ids,
        max_tokens=len(prompt.inputs) - 1,
        limit=limit,
        width=beam or 1,
        best=best,
        draw=None if beam else Draw(key, sampler),
        first_tokens=None if after_space is None else after_space | ~healed,
    ).best
