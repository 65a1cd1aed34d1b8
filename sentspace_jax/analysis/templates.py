"""Constrained decoding that keeps some of a sentence's words and fills the gaps between them.

A vector that was moved or interpolated often decodes to a text that changes more than was wanted. A
`Template` lists the tokens that must stay, and `fill` lets the vector choose only the others.
"""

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
from sentspace_jax.text.display import counted
from sentspace_jax.text.padding import check_ids
from sentspace_jax.text.sentences import longest_sentence

__all__ = ["Template", "common_template", "fill"]

_JOINERS = "_'\N{RIGHT SINGLE QUOTATION MARK}"  # these count as letters, as in "don't"


class Word(NamedTuple):
    """One word or punctuation mark of a text.

    Attributes:
        name: The word's text, case-folded and without the spaces around it.
        ids: The word's token ids.
    """

    name: str
    ids: tuple[int, ...]


class Template(NamedTuple):
    """The tokens that a decoded text must contain, and the gaps in which other tokens may come.

    Attributes:
        kept: The ids of the tokens that must be said, in order.
        room: The largest number of other tokens that may come before each kept token, and lastly
            before the end of the text. It has one more entry than `kept`, and is 0 where there is
            no gap.
    """

    kept: tuple[int, ...]
    room: tuple[int, ...]

    @classmethod
    def of(cls, parts: Iterable[Sequence[int] | int]) -> "Template":
        """Builds a template from runs of tokens to keep and the gaps between them.

        For example, `Template.of([[5, 6], 2, [7]])` allows up to two tokens between 6 and 7.

        Args:
            parts: The parts of the text in order. A sequence holds token ids to keep, and a number
                stands for a gap of at most that many tokens.

        Returns:
            The template.
        """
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
        """The number of tokens in the longest text that fits the template."""
        return len(self.kept) + sum(self.room)


def split_words(tokenizer: Tokenizer, ids: Sequence[int]) -> list[Word]:
    """Groups a text's token ids into words and punctuation marks.

    A word ends only between two tokens. It never ends within a character, nor between two letters
    of a script that separates its words with spaces.
    """
    ids = [*map(int, ids)]
    text = tokenizer.decode(ids)
    cuts = {0: 0}  # for each cut, from its place in characters to its place in tokens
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
    # A wide character, as of Chinese, is roughly a word by itself.
    is_wide = unicodedata.east_asian_width(character) == "W"
    return character in _JOINERS or (unicodedata.category(character)[0] in "LMN" and not is_wide)


def common_template(tokenizer: Tokenizer, first: Sequence[int], last: Sequence[int]) -> Template:
    """Makes a template that keeps the words which two texts share, in their order.

    Each gap has room for the tokens that either text has there. `first` and `last` are token ids.
    """
    first_words = [word.ids for word in split_words(tokenizer, first)]
    last_words = [word.ids for word in split_words(tokenizer, last)]
    matcher = difflib.SequenceMatcher(None, first_words, last_words, autojunk=False)
    parts: list[Sequence[int] | int] = []
    for kind, first_start, first_stop, last_start, last_stop in matcher.get_opcodes():
        sides = first_words[first_start:first_stop], last_words[last_start:last_stop]
        if kind == "equal":
            parts += sides[0]
        else:
            parts.append(max(sum(map(len, side)) for side in sides))
    return Template.of(parts)


def fill(
    space: Space,
    z: np.ndarray,
    templates: Sequence[Template],
    *,
    beam: int = 1,
    progress: bool = False,
) -> list[Decoded]:
    """Decodes each vector by a beam search among the texts that fit its template.

    Outside a gap, the next kept token is the only choice. Inside a gap, that token competes with
    all the others and closes the gap when it is chosen, so a gap may stay empty. A gap cannot begin
    with a token that would lengthen the word before it.

    Args:
        space: The space that the vectors belong to.
        z: The vectors, of shape [N, dim].
        templates: One template for each vector.
        beam: The width of the search.
        progress: Whether to show a progress bar.

    Returns:
        The best decoding of each vector.
    """
    model = space.model
    plan = space.plan
    tokenizer = model.tokenizer
    check_templates(space, len(z), templates)
    lengths = [template.longest for template in templates]
    cap = longest_sentence(model, plan.bucket(max(lengths, default=0)))

    def lay_out(rows: Sequence[int]) -> tuple[np.ndarray, ...]:
        kept = np.full((len(rows), cap + 1), tokenizer.end_ids[0], np.int32)
        room = np.zeros_like(kept)
        for at, row in enumerate(rows):
            template = templates[row]
            kept[at, : len(template.kept)] = template.kept
            room[at, : len(template.room)] = template.room
        return z[list(rows)], kept, room, np.array([lengths[row] for row in rows], np.int32)

    order = sorted(range(len(z)), key=lengths.__getitem__)
    groups = [(order, plan.decode_rows(beam, cap, len(z)))]
    frozen = model.network, space.injection, _letters_at_ends(model)
    specials: dict[str, Any] = {"start_id": tokenizer.start_id, "end_ids": (*tokenizer.end_ids,)}
    rows = map_batches(_fill_row, frozen, groups, lay_out, plan, width=beam, **specials)
    found = dict(progress_bar("decoding", rows, unit="vectors", shown=progress, total=len(z)))
    return [Decoded.of(take(found[row].best, 0), tokenizer, None, True) for row in range(len(z))]


@functools.lru_cache(maxsize=1)
def _letters_at_ends(model: LanguageModel) -> np.ndarray:
    """Returns whether each token begins with a letter and ends with a letter, as bool [2, V]."""
    decode = model.tokenizer.decode
    texts = []
    for token in range(len(model.network.readout.bias)):
        # A tokenizer may drop the space before a text's first token, so a second copy is read.
        texts.append(decode([token, token])[len(decode([token])) :] or " ")
    return np.array([[_is_letter(text[at]) for text in texts] for at in (0, -1)])


def check_templates(space: Space, count: int, templates: Sequence[Template]) -> None:
    """Refuses `templates` unless they are `count` valid templates that the model can say."""
    if not isinstance(templates, Sequence) or not all(isinstance(t, Template) for t in templates):
        raise InputError("templates must be a list with a Template for each vector")
    if len(templates) != count:
        raise InputError(
            f"got {counted(len(templates), 'template')} for {counted(count, 'vector')}"
        )
    model = space.model
    vocab_size = len(model.network.readout.bias)
    most = longest_sentence(model)
    for row, template in enumerate(templates):
        check_ids(np.array(template.kept, int), vocab_size)
        if len(template.room) != len(template.kept) + 1 or min(template.room) < 0:
            raise InputError(f"templates[{row}] needs a room of 0 or more around each kept token")
        if set(template.kept) & set(model.tokenizer.end_ids):
            raise InputError(f"templates[{row}] keeps a token that ends a text")
        if template.longest > most:
            raise InputError(
                f"templates[{row}] has {template.longest:,} tokens; the most is {most:,}"
            )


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
    """Runs the constrained beam search for one vector.

    Args:
        network: The model's network.
        injection: The map from z to the offset.
        letters: The result of `_letters_at_ends`, of shape [2, V].
        z: The vector, of shape [dim].
        kept: The template's kept tokens, padded with the end token to shape [T].
        room: The template's room before each of those tokens, padded with zeros to shape [T].
        limit: The number of tokens in the longest text that fits the template.
        start_id: The token that decoding starts from.
        end_ids: The tokens that end a text.
        width: The width of the search.
    """
    step = step_function(network, injection, z)
    ends = jnp.array(end_ids)

    def constrained(state: PyTree, token: Array) -> tuple[PyTree, Array]:
        # `said` counts the kept tokens so far, and is -1 until the start token has been read.
        # `used` counts the other tokens since the last kept token.
        inner, said, used = state
        is_kept = (said < 0) | (token == kept[said])
        follows_word = (said >= 0) & letters[1, token]
        said = jnp.minimum(said + is_kept, len(kept) - 1)
        used = jnp.where(is_kept, 0, used + 1)
        inner, logits = step(inner, token)
        ids = jnp.arange(len(logits))
        is_end = jnp.isin(ids, ends)
        may_end = kept[said] == ends[0]
        may_fill = (used < room[said]) & ~(is_kept & follows_word & letters[0])
        allowed = jnp.where(is_end, may_end, (ids == kept[said]) | may_fill)
        # A vector so long that the logits overflow must still keep to its template.
        return (inner, said, used), jnp.where(allowed, jnp.nan_to_num(logits), -jnp.inf)

    state = network.initial_state(len(kept)), jnp.int32(-1), jnp.int32(0)
    search = functools.partial(beam_search, width=width, max_tokens=len(kept) - 1, limit=limit)
    return search(constrained, state, start_id=start_id, end_ids=end_ids)
