"""Making the examples of a call to the facade, by pairing its texts, prompts and vectors.

One rule holds throughout: a single prompt serves all the texts or vectors, and a single vector
serves all the texts or prompts.
"""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.space import checks
from sentspace_jax.space.answers import trimmed
from sentspace_jax.space.prompts import (
    Prompts,
    check_room,
    choose_prompts,
    notice_trailing_spaces,
    read_prompts,
)
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.answer_place import Place
from sentspace_jax.text.continuation import with_prompt
from sentspace_jax.text.display import counted
from sentspace_jax.text.examples import Example, Prompt, restore_prompts
from sentspace_jax.text.messages import NO_SETTINGS, ChatSettings
from sentspace_jax.text.sentences import check_lengths, longest_sentence
from sentspace_jax.text.stored_texts import stored_texts

logger = logging.getLogger(__name__)


def examples_to_fit(
    model: LanguageModel,
    plain: Sequence[Example],
    prompts: Prompts | None,
    chat: bool,
    end: bool,
    max_tokens: int,
    settings: ChatSettings = NO_SETTINGS,
) -> list[Example]:
    """Gives tokenized texts the caller's prompts and ending.

    Args:
        model: The model that tokenized the texts.
        plain: The texts, as `tokenize` returns them.
        prompts: One prompt for each text, one for all, or None.
        chat: Whether the prompts go through the model's chat template.
        end: Whether an end token must follow each text.
        max_tokens: The cap on a text's tokens. A longer text needs no room after its prompt,
            because it will not be fitted.
        settings: In a chat, any system message and variables for the template.

    Raises:
        InputError: If the prompts do not pair with the texts, if a prompt leaves no room for its
            text, or if an empty text has no end token.
    """
    chosen = read_prompts(model, prompts, chat, settings, _places(plain) if chat else [])
    if chosen is None and end:
        return trimmed(model, plain)
    paired = _one_each(chosen, len(plain), "texts")
    examples = trimmed(model, _with_prompts(model, plain, paired, bool(end)))
    _check_room(model, examples, max_tokens)
    empty = [] if end else [example.text_index for example in plain if not len(example.ids)]
    if empty:
        raise InputError(f"texts[{empty[0]}] is empty, so without an end token nothing is fitted")
    notice_trailing_spaces(model, paired)
    return examples


def examples_to_score(
    model: LanguageModel,
    space: Provenance,
    plain: Sequence[Example],
    vectors: Vectors | ArrayLike | None,
    prompts: Prompts | None,
    chat: bool | None,
    settings: ChatSettings,
    end: bool,
    max_tokens: int,
) -> tuple[list[Example], np.ndarray]:
    """Pairs N tokenized texts with prompts and vectors, as `SentenceSpace.score` describes.

    Returns:
        The N examples, and their vectors z [N, Z].
    """
    count = len(plain)
    z = _as_rows(vectors, space)
    chosen = choose_prompts(model, vectors, prompts, chat, settings, _places(plain))
    if isinstance(vectors, Vectors):
        vectors.check_unsplit("vectors")
    if len(z) not in (1, count):
        raise InputError(f"vectors has {counted(len(z), 'row')} for {counted(count, 'text')}")
    if isinstance(vectors, Vectors):
        vectors.check_fitted("vectors")

    are_own = prompts is None and chosen is not None
    if are_own and chosen and len({prompt.ids for prompt in chosen}) == 1:
        chosen = chosen[:1]  # A prompt that all the vectors have can serve any number of texts.
    paired = _one_each(chosen, count, "texts", whose="the vectors' " if are_own else "")
    examples = trimmed(model, _with_prompts(model, plain, paired, end))
    _check_room(model, examples, max_tokens)
    check_lengths(model, examples, max_tokens, advice="raise --max-tokens")
    if prompts is not None:
        notice_trailing_spaces(model, paired)
        notice_missing_spaces(examples)
    elif isinstance(vectors, Vectors) and chosen and len(chosen) > 1:
        _notice_other_texts(vectors, examples)
    return examples, np.broadcast_to(z, (count, z.shape[1]))


def examples_behind(
    model: LanguageModel, space: Provenance, plain: Sequence[Example], vectors: Vectors
) -> list[Example]:
    """Rebuilds the examples that `vectors` were fitted to, from their tokenized texts.

    Raises:
        InputError: If the vectors are from another space, or were fitted to other texts.
    """
    checks.check_is_vectors(vectors)
    checks.as_array("vectors", vectors, space)
    known = stored_texts(vectors)
    if len(known) != len(plain):
        raise InputError(
            f"vectors has {counted(len(known), 'row')} for {counted(len(plain), 'text')}"
        )
    examples = []
    for given, stored in zip(plain, known, strict=True):
        example = with_prompt(model, given, stored.prompt, stored.end)
        if example.by_ids != stored.by_ids:
            # How the text was given when it was fitted decides what must come back.
            example = example._replace(source=example.source._replace(by_ids=stored.by_ids))
        if not stored.matches(example.content):  # Release 0.1.0 did not trim texts.
            [example] = trimmed(model, [example], notice=False)
        if not stored.matches(example.content):
            raise InputError(
                f"vector {example.text_index} was not fitted to the text {example.text!r:.60}"
            )
        examples.append(example)
    return examples


def examples_from_rows(
    model: LanguageModel, plain: Sequence[Example], vectors: Vectors, rows: Sequence[int]
) -> list[Example]:
    """Gives each tokenized text the prompt and the ending of one of the `rows` of `vectors`."""
    prompts = restore_prompts(vectors.framing.take(rows), len(rows))
    return _with_prompts(model, plain, prompts, vectors.end)


def vectors_and_prompts(
    model: LanguageModel,
    space: Provenance,
    vectors: Vectors | ArrayLike | None,
    prompts: Prompts | None,
    chat: bool | None,
    settings: ChatSettings = NO_SETTINGS,
    place: Place = Place.ANSWER,
) -> tuple[np.ndarray, Sequence[Prompt | None]]:
    """Pairs vectors with the prompts that they are to continue.

    Args:
        model: The model that reads the prompts.
        space: The space that the vectors must belong to.
        vectors: The vectors, or None for a single zero vector.
        prompts: The caller's prompts, or None for any that the vectors were fitted with.
        chat: Whether the prompts go through the chat template, or None for the vectors' setting.
        settings: The caller's settings of a chat. Those that are None are taken from the vectors.
        place: Where in the assistant's turn the prompts end, unless the vectors show that.

    Returns:
        z [N, Z], and each row's prompt or None.
    """
    z = _as_rows(vectors, space)
    chosen = choose_prompts(model, vectors, prompts, chat, settings, place)
    count = len(z)
    if count == 1 and chosen is not None:
        count = len(chosen)
    elif isinstance(vectors, Vectors) and vectors.shared:
        count = len(vectors.status)
    return np.broadcast_to(z, (count, z.shape[1])), _one_each(chosen, count, "vectors")


def notice_missing_spaces(examples: Sequence[Example]) -> None:
    """Warns of a text that runs into its prompt, under a tokenizer that usually adds a space."""
    for example in examples:
        prompt = example.prompt
        text = example.source.original
        if prompt is None or not prompt.joined:
            return
        if not isinstance(prompt.given, str) or text is None:
            continue
        last = prompt.given[-1:]
        first = text[:1]
        # Scripts that have upper and lower case put spaces between their words.
        begins_a_word = first.isdigit() or first.lower() != first.upper()
        if begins_a_word and (last.isalnum() or last in tuple(".,:;!?")):
            seam = prompt.given[-12:] + text[:12]
            logger.warning(
                f"a text follows its prompt with no space, as in {seam!r}; "
                "if it begins a new word, begin it with a space"
            )
            return


def _places(plain: Sequence[Example]) -> list[Place]:
    return [Place.of(example.text) for example in plain]


def _as_rows(vectors: Vectors | ArrayLike | None, space: Provenance) -> np.ndarray:
    given = np.zeros(space.injection["dim"]) if vectors is None else vectors
    return checks.as_array("vectors", given, space)


def _one_each(
    prompts: Sequence[Prompt] | None, count: int, subject: str, whose: str = ""
) -> Sequence[Prompt | None]:
    """Returns `count` prompts, from that many, from one or from none. The rest words an error."""
    if prompts is None:
        return [None] * count
    if len(prompts) == count:
        return prompts
    if len(prompts) != 1:
        partners = counted(count, subject.removesuffix("s"), subject)
        raise InputError(
            f"{whose}{len(prompts)} prompts do not pair with {partners}: "
            "give one prompt for each, or one for all"
        )
    return [prompts[0]] * count


def _with_prompts(
    model: LanguageModel, plain: Sequence[Example], prompts: Sequence[Prompt | None], end: bool
) -> list[Example]:
    pairs = zip(plain, prompts, strict=True)
    return [with_prompt(model, example, prompt, end) for example, prompt in pairs]


def _check_room(model: LanguageModel, examples: Sequence[Example], max_tokens: int) -> None:
    """Checks that each prompt leaves room for its text, unless the text is over the cap anyway."""
    most = longest_sentence(model, max_tokens)
    lengths = [len(example.ids) if len(example.ids) <= most else 0 for example in examples]
    check_room(model, [example.prompt for example in examples], lengths)


def _notice_other_texts(vectors: Vectors, examples: Sequence[Example]) -> None:
    """Warns if none of the texts is the one that its vector and prompt were fitted with.

    Held-out texts may be as many as the fitted ones by chance, and would then silently be paired
    with the wrong prompts.
    """
    for stored, example in zip(stored_texts(vectors), examples, strict=True):
        if stored.matches(example.ids.tolist() if stored.by_ids else example.text):
            return
    logger.warning(
        "these texts are scored after the prompts that the vectors were fitted with; "
        "if they have prompts of their own, give those"
    )
