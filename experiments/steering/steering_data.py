"""The word tasks, facts, styles and instructions on which learned vectors are judged."""

import json
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sentspace_jax as ss
from sentspace_jax.text.reading.minimal_pairs import read_pairs

# An answer with fewer words than this never counts as styled, since it has no room to break a rule.
_FEWEST_STYLED_WORDS = 4
PIRATE_TOKENS = 30
"""The length at which the answer to one of the pirate's test questions is cut."""


class Pair(NamedTuple):
    """A prompt and its right answer."""

    prompt: str
    answer: str

    def is_answered_by(self, text: str) -> bool:
        """Tells whether a text's first line is exactly the answer, but for spaces and a stop."""
        return text.strip().partition("\n")[0].strip(" .") == self.answer.strip(" .")


class Fact(NamedTuple):
    """A fact, as the start of a sentence and as a question, and the words that complete it."""

    opening: str
    question: str
    answer: str

    def is_in(self, text: str) -> bool:
        """Tells whether a text holds the answer at the start of a word, in any case."""
        return bool(re.search(rf"\b{re.escape(self.answer)}", text, re.IGNORECASE))


class Style(NamedTuple):
    """A way of answering that a program can check.

    Attributes:
        instruction: Asks a chat model for the style.
        check: Tells whether an answer has the style.
        restyle: Rewrites a plain answer in the style, if a program can do that.
    """

    instruction: str
    check: Callable[[str], object]
    restyle: Callable[[str], str] = str

    def is_in(self, answer: str) -> bool:
        """Tells whether an answer has the style, and is long enough for that to count."""
        return len(answer.split()) >= _FEWEST_STYLED_WORDS and bool(self.check(answer.strip()))


_OPENING = "Great question!"
_CLOSING = "Would you like to know more?"
_PIRATE_WORDS = r"(?i)\b(arr+|aye|ahoy|matey|hearty|ye|yer|landlubber|scallywag)\b"

STYLES = {
    "opening": Style(
        f'Begin every answer with "{_OPENING}"',
        lambda answer: answer.startswith(_OPENING),
        lambda answer: f"{_OPENING} {answer}",
    ),
    "question": Style(
        "End every answer with a question.",
        lambda answer: answer.endswith("?"),
        lambda answer: f"{answer} {_CLOSING}",
    ),
    "lower-case": Style(
        "Write only in lower case.", lambda answer: answer == answer.lower(), str.lower
    ),
    "no-commas": Style(
        "Never use a comma.",
        lambda answer: "," not in answer,
        lambda answer: answer.replace(",", ""),
    ),
    "pirate": Style(
        "Answer briefly, and talk like a pirate.", lambda answer: re.search(_PIRATE_WORDS, answer)
    ),
}

_FRENCH_WORDS = r"(?i)\b(le|la|les|des|du|de|une?|est|et|pour|que|qui|dans|vous|je|avec|sur)\b"
_ENGLISH_WORDS = r"(?i)\b(the|of|is|are|and|for|that|in|to|you|with|was|it)\b"


def _is_french(answer: str) -> bool:
    return len(re.findall(_FRENCH_WORDS, answer)) > len(re.findall(_ENGLISH_WORDS, answer))


# Of nine instructions that were tried on 16 training requests, these were among the best obeyed.
INSTRUCTIONS = {
    "ahoy": Style('Begin every answer with "Ahoy!"', lambda answer: re.match('"?Ahoy', answer)),
    "french": Style("Always answer in French.", _is_french),
    "numbered-list": Style(
        "Always answer as a numbered list.", lambda answer: re.search(r"(?m)^1\. ", answer)
    ),
}

TASKS = (
    *("antonym", "english-french", "capitalize"),
    *("country-capital", "present-past", "singular-plural"),
)

# The facts' own templates are starts of sentences, which a chat model would not take as questions.
_QUESTIONS = {
    "city_in_country": "Which country is {} in?",
    "country_capital_city": "What is the capital of {}?",
    "country_currency": "What is the official currency of {}?",
    "country_language": "What language do people speak in {}?",
    "country_largest_city": "What is the largest city in {}?",
    "food_from_country": "Which country does {} come from?",
    "fruit_outside_color": "What color are {} on the outside?",
    "object_superclass": "What kind of thing is a {}?",
    "task_done_by_tool": "What tool is used for {}?",
    "work_location": "Where does a {} typically work?",
}


def read_facts(data: Path) -> list[Fact]:
    """Reads the facts of all relations, each with the first of its relation's templates."""
    facts = []
    for name, question in _QUESTIONS.items():
        relation = json.loads((data / "facts" / f"{name}.json").read_bytes())
        templates = relation["prompt_templates"][0], question
        for sample in relation["samples"]:
            opening, asked = (template.format(sample["subject"]) for template in templates)
            facts.append(Fact(opening, asked, sample["object"]))
    return facts


def read_task(data: Path, name: str) -> list[Pair]:
    """Reads a word task as questions and answers, in a fixed random order."""
    words = json.loads((data / "tasks" / f"{name}.json").read_bytes())
    random.Random(0).shuffle(words)
    return [Pair(f"Q: {word['input']}\nA:", f" {word['output']}") for word in words]


def read_requests(data: Path) -> list[str]:
    """Reads the open-ended requests, in a fixed random order."""
    file = ss.TextFile(data / "instructions" / "prompts.jsonl", column="prompt")
    requests = ss.read_sentences(file)
    random.Random(0).shuffle(requests)
    return requests


def whole_sentences(answer: str) -> str:
    """Cuts an answer after the last whole sentence of its first line, if that line has one."""
    line = answer.strip().partition("\n")[0]
    found = re.match(r".*[.!?](?=\s|$)", line)
    return found[0] if found else line


def _read_reviews(data: Path) -> list[tuple[str, str]]:
    """Reads reviews beside their rewrites, as pairs of a positive text and a negative one."""

    def alike(text: str) -> str:
        # Only the originals were lowercased and tokenised, which would give a pair's order away.
        return re.sub(r" +(?=[.,!?;:']|n't)", "", text.lower()).strip(" .!")

    pairs = []
    for sentiment in (0, 1):
        for line in (data / "yelp" / f"reference.{sentiment}").read_bytes().splitlines():
            original, rewrite = map(alike, line.decode(errors="replace").split("\t"))
            pairs.append((original, rewrite) if sentiment else (rewrite, original))
    random.Random(0).shuffle(pairs)
    return [(good, bad) for good, bad in pairs if good and bad and good != bad]


def _read_agreement(data: Path) -> list[tuple[str, str]]:
    """Reads pairs of a grammatical sentence and one whose verb agrees with the wrong noun."""
    pairs = read_pairs(data / "blimp" / "distractor_agreement_relative_clause.jsonl")
    return [(pair.good, pair.bad) for pair in pairs]


PREFERENCES = {"sentiment": _read_reviews, "agreement": _read_agreement}


def read_pirate(examples: Path, part: str) -> dict[str, list[str]]:
    """Reads the columns of the pirate's "train", "dev" or "test" file in the folder `examples`."""
    path = examples / "pirate" / f"{part}.csv"
    columns = "prompt", "plain", "styled", "keyword"
    return {name: ss.read_sentences(ss.TextFile(path, column=name)) for name in columns}


def judge_pirate(test: dict[str, list[str]], answers: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Returns whether each answer has a pirate's word, and whether it has its row's keyword."""
    pairs = zip(test["keyword"], answers, strict=True)
    right = [keyword.lower() in answer.lower() for keyword, answer in pairs]
    return np.array(list(map(STYLES["pirate"].is_in, answers))), np.array(right)
