"""Generating many texts by sampling or beam search, each with its own prompt and vector."""

import collections
import functools
import numbers
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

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
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.examples import Prompt, end_ids, prompt_length
from sentspace_jax.text.padding import pad_prompts
from sentspace_jax.text.sentences import length_cap, longest_sentence

# A sample that must be clean is drawn freely up to this many times. One last draw then takes only
# safe tokens.
_FREE_DRAWS = 6


class Generated(NamedTuple):
    """One text from `SentenceSpace.generate`.

    Attributes:
        text: The prompt and what follows it. In a chat it is the answer alone.
        prompt: The prompt as text, after the model's preprocessing. For a list of messages it is
            the content of the last one.
        ids: The ids of what follows the prompt, without the end token.
        log_prob: The log-probability, in nats, of those ids and of any end token. It is the
            model's own, before any temperature, top-k or top-p.
        finished: Whether the text reached an end token before the length cap.
        source: The index of the prompt or vector that the text came from.
    """

    text: str
    prompt: str
    ids: list[int]
    log_prob: float
    finished: bool
    source: int


class Strategy(NamedTuple):
    """How texts are chosen. The fields are checked options of `SentenceSpace.generate`."""

    sampler: Sampler
    beam: int | None
    samples: int
    seed: int
    length_penalty: float
    clean: bool | None


class _Request(NamedTuple):
    """One draw or one beam search."""

    row: int  # The row of the prompt and the vector.
    salt: tuple[int, int, int]  # These numbers and the seed make the draw's random key.


def make_strategy(
    *,
    samples: int,
    seed: int,
    temperature: float,
    top_k: int | None,
    top_p: float,
    beam: int | None,
    length_penalty: float,
    clean: bool | None,
) -> Strategy:
    """Checks the options of `SentenceSpace.generate`, alone and together, and collects them."""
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
    prompts: Sequence[Prompt | None],
    z: np.ndarray,
    strategy: Strategy,
    max_tokens: int | None,
    fitted_prompts: Collection[tuple[int, ...]] = (),
    progress: bool = False,
) -> list[Generated]:
    """Continues each prompt under its vector.

    Args:
        space: The model, the injection and the plan.
        network: The network to run: the space's own, or a copy with some units clamped.
        prompts: N prompts. None stands for the start token alone.
        z: The vectors [N, Z].
        strategy: How the texts are chosen.
        max_tokens: The cap on the tokens after a prompt, or None for the default cap.
        fitted_prompts: The ids of the prompts that the vectors were fitted with. These prompts are
            read exactly as they were then, even if they end in a space.
        progress: Whether to show a progress bar.

    Returns:
        `strategy.samples` texts for each row in turn. A beam may find fewer.
    """
    model = space.model
    plan = space.plan
    tokenizer = model.tokenizer
    beam = strategy.beam
    cleaning = cleaning_for(model, strategy.clean)
    if not prompts:
        return []
    no_prompt = Prompt("", (tokenizer.start_id,))
    given = [prompt or no_prompt for prompt in prompts]
    read, healed, after_space = heal_prompts(model, given, fitted_prompts)
    limits = np.array([_limit(model, prompt, max_tokens) for prompt in read], np.int32)
    cap = longest_sentence(model, plan.bucket(int(limits.max())))
    all_requests = _requests(read, z, 1 if beam else strategy.samples)
    batch_rows = plan.decode_rows(beam or 1, cap, len(all_requests))

    def lay_out(requests: Sequence[_Request]) -> tuple[PyTree, ...]:
        rows = [request.row for request in requests]
        salts = np.array([request.salt for request in requests], np.uint32)
        tokens = pad_prompts([read[row] for row in rows], tokenizer, cap + 1)
        return z[rows], tokens, healed[rows], limits[rows], salts

    def run(
        requests: Sequence[_Request], sampler: Sampler, allowed: np.ndarray | None
    ) -> Iterator[list[Generated]]:
        """Yields the texts of each request: one sample, or the best of a beam."""
        searches = map_batches(
            _continue,
            (network, space.injection, sampler, allowed, np.uint32(strategy.seed), after_space),
            [(requests, batch_rows)],
            lay_out,
            plan,
            end_ids=end_ids(tokenizer, read[0]),
            beam=beam,
            best=strategy.samples if beam else 1,
            length_penalty=strategy.length_penalty,
        )
        for request, found in searches:
            yield _as_generated(model, found, read[request.row], request.row)

    results: Iterator[tuple[int, list[Generated]]]
    if cleaning is None:
        results = enumerate(run(all_requests, strategy.sampler, None))
    else:
        steered = np.asarray(z.any(axis=1))
        results = _run_clean(run, all_requests, strategy, cleaning, steered)
    by_request = {}
    total = len(z) * strategy.samples
    with progress_bar("generating", unit="texts", shown=progress, total=total) as bar:
        for index, texts in results:
            by_request[index] = texts
            bar.update(len(texts))
    return [text for index in sorted(by_request) for text in by_request[index]]


def _run_clean(
    run: Callable[[Sequence[_Request], Sampler, np.ndarray], Iterator[list[Generated]]],
    requests: Sequence[_Request],
    strategy: Strategy,
    cleaning: Cleaning,
    steered: np.ndarray,
) -> Iterator[tuple[int, list[Generated]]]:
    """Draws from p(x | x has no stray character) by rejection sampling.

    A character is not stray if the prompt is written in it, or the text that the vector decodes
    to. Clean texts can be too rare to wait for, as at a high temperature, so the last attempt
    takes only safe tokens.

    Args:
        run: Generates the texts of some requests, with a sampler and the allowed tokens [V].
        requests: The draws or searches to make.
        strategy: How the texts are chosen.
        cleaning: The characters and the tokens that are never stray.
        steered: bool [N], whether each row has a vector other than zero.

    Yields:
        The index of each request with its texts, as soon as those are accepted.
    """
    # An array that allows every token stands in for None, so that all attempts share one program.
    anything = np.ones_like(cleaning.safe_tokens)
    sampler = strategy.sampler
    is_search = bool(strategy.beam) or sampler.temperature == 0 or sampler.top_k == 1
    free_attempts = 1 if is_search else _FREE_DRAWS  # A second search would repeat the first.
    greedy_texts = {}
    if not is_search:
        greedy = [_Request(row, (0, 0, 0)) for row in np.flatnonzero(steered).tolist()]
        for texts in run(greedy, Sampler(0.0), anything):
            greedy_texts.update({generated.source: generated.text for generated in texts})

    def is_clean(generated: Generated) -> bool:
        if is_search and steered[generated.source]:
            return True  # This is the vector's own text.
        context = generated.prompt + greedy_texts.get(generated.source, "")
        return cleaning.alphabet.extended(context).spells(generated.text)

    pending = dict(enumerate(requests))
    for attempt in range(free_attempts + 1):
        is_last = attempt == free_attempts
        # The attempt goes into the top bits of the draw's number, which that number never reaches.
        salted = [
            _Request(row, (prompt_hash, vector_hash, number | attempt << 28))
            for row, (prompt_hash, vector_hash, number) in pending.values()
        ]
        results = run(salted, sampler, cleaning.safe_tokens if is_last else anything)
        for index, texts in zip(list(pending), results, strict=True):
            if is_last or all(map(is_clean, texts)):
                del pending[index]
                yield index, texts


def _as_generated(
    model: LanguageModel, found: Hypotheses, prompt: Prompt, row: int
) -> list[Generated]:
    """Converts the hypotheses [K] of one request, and leaves out those that do not exist."""
    before = () if prompt.chat else prompt.ids[1:]
    tokenizer = tokenizer_after(prompt, model.tokenizer) if prompt.chat else model.tokenizer
    shown = _prompt_text(model, prompt)
    texts = []
    for tokens, length, log_prob, finished in zip(*found, strict=True):
        if log_prob != -np.inf:
            ids = tokens[:length].tolist()
            text = tokenizer.decode([*before, *ids])
            texts.append(Generated(text, shown, ids, float(log_prob), bool(finished), row))
    return texts


def _prompt_text(model: LanguageModel, prompt: Prompt) -> str:
    """Returns a prompt as text. For a list of messages, that is the content of the last one."""
    given = prompt.given
    if isinstance(given, str):
        return model.preprocess(given)
    is_conversation = given and isinstance(given[-1], dict)
    return given[-1]["content"] if is_conversation else model.tokenizer.decode(given)


def _limit(model: LanguageModel, prompt: Prompt, max_tokens: int | None) -> int:
    """Returns the cap on a prompt and its continuation together, or refuses too long a prompt."""
    cap = length_cap(model, max_tokens)
    used = prompt_length(prompt)
    left = longest_sentence(model) - used
    if left < (max_tokens or 1):
        raise InputError(
            f"a prompt of {used:,} tokens leaves {max(left, 0):,} to generate: "
            f"this model's texts have at most {longest_sentence(model):,}"
        )
    return used + min(cap, left)


def _requests(prompts: Sequence[Prompt], z: np.ndarray, count: int) -> list[_Request]:
    """Returns `count` requests for each row.

    A draw's salt is made of its prompt, its vector and its number among the draws for that pair.
    The draw therefore stays the same when other rows are added to the job or removed from it.
    """
    drawn: collections.Counter[tuple[int, int]] = collections.Counter()
    requests = []
    for row, prompt in enumerate(prompts):
        ids = np.array(prompt.ids[1:], np.int32)
        pair = zlib.crc32(ids.tobytes()), zlib.crc32(z[row].tobytes())
        requests += [_Request(row, (*pair, drawn[pair] + number)) for number in range(count)]
        drawn[pair] += count
    return requests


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
    """Runs one request on the device. The arguments before `z` are the same for all requests."""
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
