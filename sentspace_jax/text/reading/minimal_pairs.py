"""Reading pairs of a good text and a bad one: minimal pairs, and preference data."""

import logging
import re
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.messages import is_conversation
from sentspace_jax.text.reading import chats
from sentspace_jax.text.reading.columns import Column, fold_name
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.prompted import PROMPTS, checked_prompt
from sentspace_jax.text.reading.rows import is_number
from sentspace_jax.text.reading.source import TextFile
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
_OTHERS = chats.optional_columns(*chats.CONVERSATION_KEYS, *chats.PROMPT_KEYS, "question")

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
    """

    good: str
    bad: str
    group: str = ""
    line: int | None = None
    prompt: Any = None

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
        prompt_column: The name or number of the column of prompts. By default it is any column
            called `prompt`, `question`, `instruction` or `input`.
        prompts: Whether to read a column of prompts at all.

    Raises:
        InputError: If a record is malformed, or if its two sides answer different prompts.
    """
    if prompt_column is not None and not prompts:
        raise InputError("--no-prompts reads no prompts, so it takes no --prompt-column")
    file = TextFile.of(source)
    prompt_cells = PROMPTS.chosen(prompt_column)._replace(required=prompt_column is not None)
    columns = _GOOD.chosen(good_column), _BAD.chosen(bad_column), prompt_cells, _SET, *_OTHERS
    pairs = []
    for record in checked(file, read_records(file, columns), "keep"):
        good, bad, cell, group, *others = record.cells
        if not str(good).strip() and not str(bad).strip():
            continue
        fields = chats.fields_of(_OTHERS, others)
        # A column that holds a side of the pair is not its prompt too.
        fields = {key: value for key, value in fields.items() if value not in (good, bad)}
        if cell in (good, bad) and not prompt_cells.given:
            cell = None
        with naming_line(file, record.line):
            prompt = _prompt(prompt_cells, cell, fields) if prompts else None
            good, bad, prompt = _answers(good, bad, prompt)
            if prompt is not None:
                prompt = chats.with_own_system(fields, prompt)
        name = file.stem if group in (None, "") else str(group)
        pairs.append(MinimalPair(good, bad, name, record.line, prompt))

    if any(pair.prompt for pair in pairs):
        logger.info(f"{file}: the two texts of a pair are scored after its prompt")
    else:
        _check_has_no_labels(file, pairs)
    return pairs


def _prompt(column: Column, cell: Any, fields: chats.Fields) -> Any:
    """Returns the prompt that stands beside a pair, or None if there is none."""
    if column.given:
        is_alpaca = fold_name(column.names[0]) == "instruction"
    else:
        if cell in (None, ""):
            cell = fields.get("question")
        if cell is not None and is_number(str(cell)) and cell == fields.get("question"):
            cell = None  # the questions are only numbered
        is_alpaca = cell is None and bool(fields.keys() & {"instruction", "input"})
    if is_alpaca:
        cell = chats.alpaca_prompt(fields)
    elif cell is None:
        cell = chats.conversation_to_answer(fields)
    return None if cell is None else checked_prompt(cell, chat=True)


def _answers(good: Any, bad: Any, prompt: Any) -> tuple[str, str, Any]:
    """Returns the two texts of a pair and their prompt, which lists of messages may hold."""
    texts = []
    prompts = []
    for cell in map(chats.parse_turns, (good, bad)):
        own_prompt = prompt
        text = cell
        if is_conversation(cell):
            turns = chats.after_prompt(prompt, chats.read_conversation(cell))
            exchange = chats.cut_at_answer(turns)
            exchange.check_has_prompt()
            own_prompt, text = exchange.as_pair()
        if not isinstance(text, str) or not text.strip():
            raise InputError("a pair needs a good sentence and a bad one")
        texts.append(text)
        prompts.append(own_prompt)
    if prompts[0] != prompts[1]:
        raise InputError(
            "the two sides differ before their last answers, so they are no pair: remove it"
        )
    return texts[0], texts[1], prompts[0]


def _check_has_no_labels(file: TextFile, pairs: list[MinimalPair]) -> None:
    goods = {pair.good.strip() for pair in pairs}
    bads = {pair.bad.strip() for pair in pairs}
    if _are_words(goods) != _are_words(bads) or _are_few_phrases(goods) != _are_few_phrases(bads):
        raise InputError(f"{file} has a label and one sentence a row: put each pair in one row")


def _are_words(cells: set[str]) -> bool:
    return all(_WORD_OR_NUMBER.fullmatch(cell) for cell in cells)


def _are_few_phrases(cells: set[str]) -> bool:
    return len(cells) <= _MOST_LABELS and all(_MARK_OR_PHRASE.fullmatch(cell) for cell in cells)
