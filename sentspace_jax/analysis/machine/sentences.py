"""Makes up English sentences from lists of phrases, so that the benchmark needs no data."""

import random

_SUBJECTS = (
    "the harbour board",
    "a retired judge",
    "two students from Lisbon",
    "her younger brother",
    "the northern railway",
    "most of the farmers",
    "an unknown buyer",
    "the orchestra",
    "police in Nairobi",
    "our neighbours",
    "the finance minister",
    "a small research team",
)
_VERBS = (
    "rejected",
    "had already paid for",
    "will inspect",
    "quietly sold",
    "asked about",
    "could not find",
    "agreed to share",
    "photographed",
    "argued over",
    "nearly lost",
)
_OBJECTS = (
    "the second offer",
    "47 tonnes of wheat",
    "a bridge built in 1912",
    "the missing letters",
    "its oldest violin",
    "three electric buses",
    "a map of the coast",
    "the hospital's records",
    "$2.5 million in bonds",
    "an empty warehouse",
    "the winning ticket",
)
_CIRCUMSTANCES = (
    "",
    " on Tuesday",
    " before the storm",
    " despite the cost",
    " after a long meeting",
    " for the first time",
    " last winter",
    " without telling anyone",
)
_LINKS = (", and ", ", but ", " because ", ", although ", " while ", "; meanwhile, ")


def made_up_sentences(count: int, seed: int = 0) -> list[str]:
    """Returns `count` random sentences, which have one, two and three clauses in turn.

    With the same seed, a larger count begins with the same sentences.
    """
    draw = random.Random(seed).choice

    def clause() -> str:
        return f"{draw(_SUBJECTS)} {draw(_VERBS)} {draw(_OBJECTS)}{draw(_CIRCUMSTANCES)}"

    texts = (
        clause() + "".join(draw(_LINKS) + clause() for _ in range(number % 3))
        for number in range(count)
    )
    return [f"{text[0].upper()}{text[1:]}." for text in texts]
