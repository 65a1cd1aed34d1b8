"""Generating many texts: batches of samples or searches, each with its own prompt and vector."""

import collections
import dataclasses
import functools
import numbers
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sentspace_jax.base import Array, Injection, LanguageModel, Model, PyTree, Tokens
from sentspace_jax.decoding.beam import Hypotheses, check_length_penalty
from sentspace_jax.decoding.prompting import Draw, search_after
from sentspace_jax.decoding.sampling import Sampler
from sentspace_jax.decoding.stray import Cleaning, cleaning_for
from sentspace_jax.decoding.token_healing import heal_prompts
from sentspace_jax.engine.batching import Space, map_batches
from sentspace_jax.errors import InputError, check_integer, check_not_negative, check_seed
from sentspace_jax.limits import MAX_BEAM, MAX_SAMPLES
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.storage.framing import PLAIN, Framing, Prompt
from sentspace_jax.text.padding import pad_framed
from sentspace_jax.text.sentences import length_cap, longest_sentence

_Salt = tuple[int, int, int]  # with the seed, all that decides a draw's random key
_Request = tuple[int, _Salt]  # the row of a prompt and a vector, and which of its draws

_FREE_DRAWS = 6  # of a sample that must be clean, before one that cannot fail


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
    length_penalty: float
    clean: bool | None


def make_strategy(
    *,
    samples: int = 1,
    seed: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    beam: int | None = None,
    length_penalty: float = 0.0,
    clean: bool | None = None,
) -> Strategy:
    """Refuses settings that are out of range, or that contradict each other."""
    check_integer("samples", samples, 1, MAX_SAMPLES)
    check_seed("seed", seed)
    check_not_negative("temperature", temperature)
    if not (isinstance(top_p, numbers.Real) and 0 < float(top_p) <= 1):
        raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
    if top_k is not None:
        check_integer("top_k", top_k, 1)
    check_length_penalty(length_penalty)
    if length_penalty and beam is None:
        raise InputError("length_penalty ranks the texts of a beam, so it needs beam")
    if not (clean is None or isinstance(clean, bool | np.bool_)):
        raise InputError(f"clean must be True, False or None, not {clean!r}")
    if beam is not None:
        check_integer("beam", beam, 1, MAX_BEAM)
        if (temperature, top_k, top_p) != (1, None, 1):
            raise InputError("a beam does not sample, so it takes no temperature, top_k or top_p")
        if samples > beam:
            raise InputError(f"a beam of {beam} gives at most {beam} texts, not {samples}")
    sampler = Sampler(float(temperature), min(int(top_k or 0), 2**30), float(top_p))
    return Strategy(sampler, beam, int(samples), int(seed), float(length_penalty), clean)


def generate(
    space: Space,
    network: Model,
    framing: Framing,
    z: np.ndarray,
    strategy: Strategy,
    max_tokens: int | None,
    fitted: Framing = PLAIN,
    progress: bool = False,
) -> list[Generated]:
    """Continues each prompt under its row of z [N, Z], by at most `max_tokens`, in order.

    `network` is the space's own, or that with some units clamped. The prompts that z was `fitted`
    under are read as they were then, even if they end in a space.
    """
    plan, model, (sampler, beam, samples, seed, penalty, clean) = space.plan, space.model, strategy
    cleaning = cleaning_for(model, clean)
    given = framing.prompts or [Prompt("", (model.tokenizer.start_id,))] * len(z)
    prompts, healed, after_space = heal_prompts(model, given, framing.chat, fitted)
    framing = dataclasses.replace(framing, prompts=prompts, end=True)
    limits = np.array([_limit(model, len(one.ids) - 1, max_tokens) for one in prompts], np.int32)
    cap = longest_sentence(model, plan.bucket(int(limits.max(initial=0))))
    draws = _draws(prompts, z, 1 if beam else samples)

    def lay_out(chosen: Sequence[_Request]) -> tuple[PyTree, ...]:
        rows, salts = map(list, zip(*chosen, strict=True))
        tokens = pad_framed(framing.take(rows), model.tokenizer, [[]] * len(rows), cap + 1)
        return z[rows], tokens, healed[rows], limits[rows], np.array(salts, np.uint32)

    batch_rows = plan.decode_rows(beam or 1, cap, len(draws))
    options: dict[str, Any] = {"end_ids": framing.end_ids(model.tokenizer), "beam": beam}
    options |= {"best": samples if beam else 1, "length_penalty": penalty}

    def run(
        requests: Sequence[_Request], sampler: Sampler, allowed: np.ndarray | None
    ) -> Iterator[list[Generated]]:
        """For each request one sample, or a beam's best, which may be fewer than were asked for."""
        shared = network, space.injection, sampler, allowed, np.uint32(seed), after_space
        groups = [(requests, batch_rows)]
        for (row, _), found in map_batches(_continue, shared, groups, lay_out, plan, **options):
            before, texts = () if framing.chat else prompts[row].ids[1:], []
            shown = _shown(model, prompts[row])
            for tokens, length, log_prob, finished in zip(*found, strict=True):
                if log_prob != -np.inf:
                    ids = tokens[:length].tolist()
                    text = model.tokenizer.decode([*before, *ids])
                    texts.append(Generated(text, shown, ids, float(log_prob), bool(finished), row))
            yield texts

    if cleaning is None:
        results: Iterator[tuple[int, list[Generated]]] = enumerate(run(draws, sampler, None))
    else:
        results = _run_clean(run, draws, strategy, cleaning, steered=np.asarray(z.any(axis=1)))
    placed = {}
    with progress_bar("generating", unit="texts", shown=progress, total=len(z) * samples) as bar:
        for place, texts in results:
            placed[place] = texts
            bar.update(len(texts))
    return [one for place in sorted(placed) for one in placed[place]]


def _run_clean(
    run: Callable[[Sequence[_Request], Sampler, np.ndarray], Iterator[list[Generated]]],
    draws: Sequence[_Request],
    strategy: Strategy,
    cleaning: Cleaning,
    steered: np.ndarray,
) -> Iterator[tuple[int, list[Generated]]]:
    """Rejection sampling from p(x | x has no stray character). Yields each result with its place.

    What the prompt is written in is not stray, nor is what a vector decodes to. Where clean texts
    are too rare to wait for, as at a high temperature, the last try takes only safe tokens.
    """
    anything = np.ones_like(cleaning.safe_tokens)  # in place of None, so that one program serves
    sampler = strategy.sampler
    is_search = bool(strategy.beam) or sampler.temperature == 0 or sampler.top_k == 1
    free_tries = 1 if is_search else _FREE_DRAWS  # a search would only repeat itself
    greedy = [(row, (0, 0, 0)) for row in np.flatnonzero(steered & (not is_search)).tolist()]
    said = {one.source: one.text for found in run(greedy, Sampler(0.0), anything) for one in found}

    def is_clean(one: Generated) -> bool:
        if is_search and steered[one.source]:
            return True
        return cleaning.alphabet.extended(one.prompt + said.get(one.source, "")).spells(one.text)

    pending = dict(enumerate(draws))
    for attempt in range(free_tries + 1):
        is_last, places = attempt == free_tries, [*pending]
        # A draw's number never reaches these bits.
        salted = [(row, (*salt[:2], salt[2] | attempt << 28)) for row, salt in pending.values()]
        results = run(salted, sampler, cleaning.safe_tokens if is_last else anything)
        for place, texts in zip(places, results, strict=True):
            if is_last or all(map(is_clean, texts)):
                del pending[place]
                yield place, texts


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


def _draws(prompts: Sequence[Prompt], z: np.ndarray, count: int) -> list[_Request]:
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
    allowed: Array | None,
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
    length_penalty: float,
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
        length_penalty=length_penalty,
        draw=None if beam else Draw(key, sampler),
        first_tokens=None if after_space is None else after_space | ~healed,
        allowed=allowed,
    ).best
