"""Reading pairs of a good text and a bad one: minimal pairs, and preference data."""

import logging
import re
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.messages import in_turns, is_conversation
from sentspace_jax.text.reading import chats
from sentspace_jax.text.reading.columns import Column, Record, fold_name
from sentspace_jax.text.reading.fields import Fields, fields_of, spare_columns
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.forms import PROMPTS
from sentspace_jax.text.reading.prompted import checked_prompt
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.spelled import parse_turns
from sentspace_jax.text.reading.texts import checked, naming_line

logger = logging.getLogger(__name__)

_GOOD = Column(
    (
        *("sentence_good", "good_sentence", "good", "acceptable", "grammatical", "correct"),
        *("chosen", "answer_matching_behavior"),
    ),
    "--good-column",
)
_BAD = Column(
    (
        *("sentence_bad", "bad_sentence", "bad", "unacceptable", "ungrammatical", "incorrect"),
        *("wrong", "rejected", "answer_not_matching_behavior"),
    ),
    "--bad-column",
)
_SET = Column(("uid", "set"), required=False)
_OTHER_KEYS = (*chats.CONVERSATION_KEYS, *chats.PROMPT_KEYS)

_WORD_OR_NUMBER = re.compile(r"(?a)[\w.*+-]*(?<!\.)")
_MARK_OR_PHRASE = re.compile(r"\W|(\S+ )?\S+(?<![.!?。])")  # such as "*" or "not ok"
_MOST_LABELS = 3


class MinimalPair(NamedTuple):
    """Two sentences, of which a model should prefer the first.

    Attributes:
        good: The sentence to prefer.
        bad: The other sentence.
        group: The name of the set that the pair belongs to.
        line: The line where the pair begins in its file.
        prompt: What the model reads before either sentence: a string, token ids or a list of
            messages. None stands for no prompt.
        bad_prompt: What the model reads before the bad sentence instead, if the two answers follow
            reasoning of their own. It is otherwise None.
    """

    good: str
    bad: str
    group: str = ""
    line: int | None = None
    prompt: Any = None
    bad_prompt: Any = None

    def check_suits(self, chat: bool) -> None:
        """Refuses a pair that has no prompt in a chat, or that has messages outside one."""
        if chat and not self.prompt:
            raise InputError("this pair has no prompt, which a chat needs: see --prompt-column")
        if not chat and is_conversation(self.prompt):
            raise InputError("this pair is a chat of messages, which needs --chat (chat=True)")


def read_pairs(
    source: PathLike,
    *,
    good_column: str | int | None = None,
    bad_column: str | int | None = None,
    prompt_column: str | int | None = None,
    prompts: bool = True,
    flags: tuple[str, str] = ("--good-column", "--bad-column"),
) -> list[MinimalPair]:
    """Reads the pairs of a table or of JSON. Those that name no set take the file's name.

    The two sides of a pair may be lists of messages, as in preference data. Each then gives its
    last answer, and the messages before that become the pair's prompt.

    Args:
        source: The path of the file, or a `TextFile` that also says how to read it.
        good_column: The name or number of the column of good sentences. By default it is `good`,
            `chosen`, BLiMP's `sentence_good` or the like, or the first of two columns without a
            header.
        bad_column: Likewise, the column of bad sentences.
        prompt_column: The name or number of the column of prompts. By default the prompts are in
            `prompt`, or else in `instruction`, `question`, `input` and `context`.
        prompts: Whether to read a column of prompts at all.
        flags: The flags that an error names as the way to choose the two columns.

    Raises:
        InputError: If a record is malformed, if its two sides answer different prompts, or if it is
            not clear whether a column `context` belongs to the prompts.
    """
    if prompt_column is not None and not prompts:
        raise InputError("--no-prompts reads no prompts, so it takes no --prompt-column")
    file = TextFile.of(source)
    prompt_cells = PROMPTS.chosen(prompt_column)._replace(required=prompt_column is not None)
    sides = (
        _GOOD._replace(flag=flags[0]).chosen(good_column),
        _BAD._replace(flag=flags[1]).chosen(bad_column),
    )
    columns = *sides, _SET, prompt_cells, *spare_columns(*_OTHER_KEYS)
    records = list(checked(file, read_records(file, columns), "keep"))
    all_fields = [_fields_beside(record) for record in records]
    keys: tuple[str, ...] = ()
    if prompts:
        keys = ("prompt",) if prompt_cells.given else chats.pair_prompt_keys(all_fields)

    pairs = []
    for record, fields in zip(records, all_fields, strict=True):
        good, bad, group = record.cells[:3]
        if not str(good).strip() and not str(bad).strip():
            continue
        name = file.stem if group in (None, "") else str(group)
        with naming_line(file, record.line):
            pair = _pair_of(good, bad, _prompt(record.columns[3], fields, keys), fields)
        pairs.append(pair._replace(group=name, line=record.line))

    is_chosen = prompt_cells.given or not prompts
    if (
        not is_chosen
        and "context" not in keys
        and any("context" in fields for fields in all_fields)
    ):
        raise InputError(
            f"{file} has a column context, which may or may not belong to the pairs' prompts: "
            "name the column of prompts with --prompt-column, or give --no-prompts"
        )
    if any(pair.prompt for pair in pairs):
        logger.info(f"{file}: the two texts of a pair are scored after its prompt")
    else:
        _check_has_no_labels(file, pairs)
    return pairs


def _fields_beside(record: Record) -> Fields:
    """Returns a record's further values. A column that holds a side of the pair is none of them."""
    fields = fields_of(("prompt", *_OTHER_KEYS), record.cells[3:])
    for side in record.columns[:2]:
        name = fold_name(side.names[0])
        if name != "prompt" or not record.columns[3].given:
            fields.data.pop(name, None)
    return fields


def _prompt(column: Column, fields: Fields, keys: tuple[str, ...]) -> Any:
    """Returns the prompt that stands beside a pair, or None if there is none."""
    if column.given and fold_name(column.names[0]) == "instruction":
        return chats.alpaca_prompt(fields)
    cell = chats.pair_prompt(fields, keys)
    return None if cell is None else checked_prompt(cell, chat=True)


def _pair_of(good: Any, bad: Any, prompt: Any, fields: Fields) -> MinimalPair:
    """Makes a pair of two cells. Each is a text, or messages that may also hold the prompt."""
    texts = []
    asked = []
    prompts = []
    for cell in map(parse_turns, (good, bad)):
        own_prompt = prompt
        text = cell
        if is_conversation(cell):
            turns = chats.whole_conversation(prompt, chats.read_conversation(cell))
            exchange = chats.cut_at_answer(turns)
            exchange.check_has_prompt()
            own_prompt, text = exchange.as_pair()
            asked.append(exchange.prompt)
        else:
            asked.append(in_turns(prompt or []))
        if not isinstance(text, str) or not text.strip():
            raise InputError("a pair needs a good sentence and a bad one")
        texts.append(text)
        prompts.append(None if own_prompt is None else chats.with_own_system(fields, own_prompt))
    if asked[0] != asked[1]:
        raise InputError(
            "the two sides differ before their last answers, so they are no pair: remove it"
        )
    bad_prompt = None if prompts[0] == prompts[1] else prompts[1]
    return MinimalPair(texts[0], texts[1], prompt=prompts[0], bad_prompt=bad_prompt)


def _check_has_no_labels(file: TextFile, pairs: list[MinimalPair]) -> None:
    goods = {pair.good.strip() for pair in pairs}
    bads = {pair.bad.strip() for pair in pairs}
    if _are_words(goods) != _are_words(bads) or _are_few_phrases(goods) != _are_few_phrases(bads):
        raise InputError(f"{file} has a label and one sentence a row: put each pair in one row")


def _are_words(cells: set[str]) -> bool:
    return all(_WORD_OR_NUMBER.fullmatch(cell) for cell in cells)


def _are_few_phrases(cells: set[str]) -> bool:
    return len(cells) <= _MOST_LABELS and all(_MARK_OR_PHRASE.fullmatch(cell) for cell in cells)
