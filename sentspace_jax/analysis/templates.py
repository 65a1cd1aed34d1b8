"""Templates: sentences in which some words are gaps, and decoding that fills only those."""

import difflib
import functools
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from sentspace_jax.base import Array, Injection, LanguageModel, Model, PyTree, Tokenizer
from sentspace_jax.decoding.beam import SearchResult, beam_search
from sentspace_jax.decoding.verdict import Decoded
from sentspace_jax.engine.batching import Space, map_batches
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.conditioning import step_function
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.text.padding import check_ids
from sentspace_jax.text.sentences import longest_sentence

__all__ = ["Template", "common_template", "fill"]

_JOINERS = "_'\N{RIGHT SINGLE QUOTATION MARK}"


class Word(NamedTuple):
    """The tokens of one word or punctuation mark."""

    name: str  # without spaces or case
    ids: tuple[int, ...]


class Template(NamedTuple):
    """Tokens that must be said, in order, and how many others may come between them."""

    kept: tuple[int, ...]
    room: tuple[int, ...]  # before each kept token, and last before the end; 0 where no gap is

    @classmethod
    def of(cls, parts: Iterable[Sequence[int] | int]) -> "Template":
        """From token ids to keep, and numbers, each a gap of at most so many tokens."""
        kept: list[int] = []
        room = [0]
        for part in parts:
            if isinstance(part, Iterable):
                kept += map(int, part)
                room += [0] * len(part)
            else:
                room[-1] += int(part)
        return cls(tuple(kept), tuple(room))

    @property
    def longest(self) -> int:
        """The most tokens of a text that fits it."""
        return len(self.kept) + sum(self.room)


def split_words(tokenizer: Tokenizer, ids: Sequence[int]) -> list[Word]:
    """Cuts between tokens, but not within a character, nor between letters of a spaced script."""
    ids = [*map(int, ids)]
    text, cuts = tokenizer.decode(ids), {0: 0}  # from characters to tokens
    for count in range(1, len(ids)):
        before = tokenizer.decode(ids[:count])
        at = len(before)
        is_between = 0 < at < len(text) and text.startswith(before) and not before[-1].isspace()
        if is_between and not (_is_letter(text[at - 1]) and _is_letter(text[at])):
            cuts[at] = count
    bounds = itertools.pairwise([*cuts.items(), (len(text), len(ids))])
    return [
        Word(text[start:stop].strip().casefold(), tuple(ids[first:last]))
        for (start, first), (stop, last) in bounds
        if first < last
    ]


@functools.cache
def _is_letter(character: str) -> bool:
    is_wide = unicodedata.east_asian_width(character) == "W"  # and so about a word by itself
    return character in _JOINERS or (unicodedata.category(character)[0] in "LMN" and not is_wide)


def common_template(tokenizer: Tokenizer, first: Sequence[int], last: Sequence[int]) -> Template:
    """Keeps the words that two sentences' ids share, in order. Each gap holds either's words."""
    one, other = ([word.ids for word in split_words(tokenizer, ids)] for ids in (first, last))
    parts: list[Sequence[int] | int] = []
    for kind, *bounds in difflib.SequenceMatcher(None, one, other, autojunk=False).get_opcodes():
        sides = one[slice(*bounds[:2])], other[slice(*bounds[2:])]
        parts += sides[0] if kind == "equal" else [max(sum(map(len, side)) for side in sides)]
    return Template.of(parts)


def fill(
    space: Space,
    z: np.ndarray,
    templates: Sequence[Template],
    *,
    beam: int = 1,
    progress: bool = False,
) -> list[Decoded]:
    """What each row of z [N, Z] says, among the texts that fit its template.

    It is lexically constrained decoding. Outside a gap the next kept token is the only choice. In
    a gap it is one choice among all, and closes the gap, which may thus stay empty. A gap does
    not lengthen the word before it.
    """
    model, plan = space.model, space.plan
    check_templates(space, len(z), templates)
    tokenizer, lengths = model.tokenizer, [one.longest for one in templates]
    cap = longest_sentence(model, plan.bucket(max(lengths, default=0)))

    def lay_out(rows: Sequence[int]) -> tuple[np.ndarray, ...]:
        kept = np.full((len(rows), cap + 1), tokenizer.end_ids[0], np.int32)
        room = np.zeros_like(kept)
        for at, one in enumerate(templates[row] for row in rows):
            kept[at, : len(one.kept)], room[at, : len(one.room)] = one
        return z[list(rows)], kept, room, np.array([lengths[row] for row in rows], np.int32)

    order = sorted(range(len(z)), key=lengths.__getitem__)
    groups = [(order, plan.decode_rows(beam, cap, len(z)))]
    frozen = model.network, space.injection, _letters_at_ends(model)
    specials: dict[str, Any] = {"start_id": tokenizer.start_id, "end_ids": (*tokenizer.end_ids,)}
    rows = map_batches(_fill_row, frozen, groups, lay_out, plan, width=beam, **specials)
    found = dict(progress_bar("decoding", rows, unit="vectors", shown=progress, total=len(z)))
    return [Decoded.of(take(found[row].best, 0), tokenizer, True) for row in range(len(z))]


@functools.lru_cache(maxsize=1)
def _letters_at_ends(model: LanguageModel) -> np.ndarray:
    """bool [2, V]: whether each token begins with a letter, and whether it ends with one."""
    decode, texts = model.tokenizer.decode, []
    for token in range(len(model.network.readout.bias)):
        # A tokenizer may drop the space before a text's first token, so this reads a second.
        texts.append(decode([token, token])[len(decode([token])) :] or " ")
    return np.array([[_is_letter(text[at]) for text in texts] for at in (0, -1)])


def check_templates(space: Space, count: int, templates: Sequence[Template]) -> None:
    """Refuses any but `count` templates that the model can say."""
    if not isinstance(templates, Sequence) or not all(isinstance(t, Template) for t in templates):
        raise InputError("templates must be a list with a Template for each vector")
    if len(templates) != count:
        raise InputError(f"there are {len(templates)} templates for {count} vectors")
    model, vocab_size = space.model, len(space.model.network.readout.bias)
    for row, one in enumerate(templates):
        check_ids(np.array(one.kept, int), vocab_size)
        if len(one.room) != len(one.kept) + 1 or min(one.room) < 0:
            raise InputError(f"templates[{row}] needs a room of 0 or more around each kept token")
        if set(one.kept) & set(model.tokenizer.end_ids):
            raise InputError(f"templates[{row}] keeps a token that ends a text")
        if one.longest > (most := longest_sentence(model)):
            raise InputError(f"templates[{row}] has {one.longest:,} tokens; the most is {most:,}")


def _fill_row(
    network: Model,
    injection: Injection,
    letters: Array,
    z: Array,
    kept: Array,
    room: Array,
    limit: Array,
    *,
    start_id: int,
    end_ids: tuple[int, ...],
    width: int,
) -> SearchResult:
    step, ends = step_function(network, injection, z), jnp.array(end_ids)

    def constrained(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        inner, said, used = state  # kept tokens so far, from -1 before the start; and others since
        is_kept, follows_word = (said < 0) | (token == kept[said]), (said >= 0) & letters[1, token]
        said, used = jnp.minimum(said + is_kept, len(kept) - 1), jnp.where(is_kept, 0, used + 1)
        inner, logits = step(inner, token)
        ids = jnp.arange(len(logits))
        is_end, may_end = jnp.isin(ids, ends), kept[said] == ends[0]
        may_fill = (used < room[said]) & ~(is_kept & follows_word & letters[0])
        allowed = jnp.where(is_end, may_end, (ids == kept[said]) | may_fill)
        # A vector so long that the logits overflow must still keep to its template.
        return (inner, said, used), jnp.where(allowed, jnp.nan_to_num(logits), -jnp.inf)

    state = network.initial_state(len(kept)), jnp.int32(-1), jnp.int32(0)
    search = functools.partial(beam_search, width=width, max_tokens=len(kept) - 1, limit=limit)
    return search(constrained, state, start_id=start_id, end_ids=end_ids)
