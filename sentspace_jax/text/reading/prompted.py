"""Reading texts with their prompts, and prompts alone.

A text is a string or a list of token ids. A prompt may also be a list of messages. They stand in
two columns, or in one of the chat records of `chats.py`.
"""

import itertools
import logging
import reprlib
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.display import counted
from sentspace_jax.text.messages import (
    as_messages,
    continues_a_turn,
    has_plain_turns,
    is_conversation,
    is_turn,
)
from sentspace_jax.text.reading import chats, token_ids
from sentspace_jax.text.reading.chats import CONVERSATION_KEYS, PAIR_KEYS
from sentspace_jax.text.reading.columns import SENTENCES, Column
from sentspace_jax.text.reading.fields import Fields
from sentspace_jax.text.reading.forms import PROMPTS, Entry, Form, read_form
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.spelled import parse_turns
from sentspace_jax.text.reading.texts import Line, naming_line

logger = logging.getLogger(__name__)

_ASKING_KEYS = ("prompt", "instruction", "question", "input")
_PROMPT_FALLBACKS = (*((key,) for key in CONVERSATION_KEYS), ("chosen",), ("instruction",))
_ANSWER_KEYS = ("answer", "response", "output", "completion", "chosen")


class Prompted(NamedTuple):
    """A text and its prompt.

    Attributes:
        line: The line where the record begins, from 1.
        text: A string or a list of token ids.
        prompt: A string, token ids or a list of messages. It is None if the text has no prompt.
        is_cut: Whether messages after the text were left out.
    """

    line: int
    text: Any
    prompt: Any = None
    is_cut: bool = False


def read_chats(
    source: PathLike, *, prompt_column: str | int | None = None
) -> tuple[list[Any], list[Any]]:
    """Reads the answers and the prompts of a file, as the commands do under `--chat`.

    Records with `messages`, ShareGPT's `conversations`, Alpaca's `instruction` and `output`, or
    `prompt` and `completion` are known by their keys. The last turn of the assistant is the text,
    and what comes before it is the prompt:

        texts, prompts = read_chats("chats.jsonl")
        vectors = space.encode(texts, prompts=prompts, chat=True)

    Args:
        source: The path of a file or of a saved dataset, or a `TextFile`, whose `column` may name
            the answers, as "chosen" does in preference data.
        prompt_column: The name or number of the column of prompts, if it is not `prompt`.

    Returns:
        The texts, and the prompt of each, which is a user's message or a list of messages.

    Raises:
        InputError: If a record is malformed, or lacks a prompt or an answer.
    """
    found = read_prompted(TextFile.of(source), prompt_column, chat=True, needs_prompts=True)
    return [row.text for row in found], [row.prompt for row in found]


def read_prompted(
    file: TextFile,
    prompt_column: str | int | None = None,
    *,
    chat: bool = False,
    replaces_prompts: bool = False,
    needs_prompts: bool = False,
    seeks_prompts: bool = False,
) -> list[Prompted]:
    """Reads texts, and any prompts that the file has for them.

    A text means something else without its prompt. So no prompt is left unread, unless the user
    has named the one column to read.

    Args:
        file: The file and its options.
        prompt_column: The name or number of the column of prompts, if the user gave one.
        chat: Whether the prompts will go through a chat template.
        replaces_prompts: Whether the user gave other prompts, so that only texts are looked for.
        needs_prompts: Whether texts without prompts are refused.
        seeks_prompts: Whether the texts are known to be answers. Prompts are then found as they are
            for preference pairs, such as in a column `question`, outside a chat too.

    Returns:
        The texts. Either all of them have a prompt, or none has.
    """
    finds_prompts = chat and not replaces_prompts
    form, entries = read_form(file, chats.ANSWERS, prompt_column, prefers_chats=finds_prompts)
    if seeks_prompts and not form.prompts.given and form.key not in _ASKING_KEYS:
        finds_prompts = True
        if form.prompt_keys == ("prompt",) and not form.is_chat_record:
            keys = chats.pair_prompt_keys([entry.fields for entry in entries])
            form = form._replace(prompt_keys=keys or form.prompt_keys)
    reader = _Reader(form, chat)
    rows = []
    for entry in entries:
        with naming_line(file, entry.line):
            rows.append(reader.text_and_prompt(entry, finds_prompts))
    reader.check_unread_prompts(file)
    if prompt_column is None and not any(row.prompt for row in rows):
        rows = [row._replace(prompt=None) for row in rows]

    without = [row.line for row in rows if row.prompt is None]
    if without and (len(without) < len(rows) or needs_prompts):
        raise InputError(
            f"{file}, line {without[0]}: this text has no prompt, and needs one: "
            "add it, or see --prompt and --prompt-column"
        )
    _notice(file, [row.line for row in rows if row.prompt == ""], "prompt", "empty")
    _notice(file, [row.line for row in rows if row.is_cut], "conversation", "cut after an answer")
    return rows


def read_prompts_alone(
    file: TextFile, *, chat: bool = False, texts_first: bool = False
) -> list[Line]:
    """Reads prompts without texts: from the column `prompt` or `text`, or from chat records.

    A conversation that ends in an answer gives the messages before that answer.

    Args:
        file: The file and its options.
        chat: Whether the prompts will go through a chat template.
        texts_first: Whether to look for the column `text` first.
    """
    form, entries = read_form(file, _prompts_column(texts_first), None, prefers_chats=chat)
    return _prompts_of(file, form, entries, chat)


def read_unanswered(file: TextFile, *, chat: bool = False) -> list[Line] | None:
    """Reads prompts as `read_prompts_alone` does, or returns None if any record has an answer too.

    The file is read once, so it may be a pipe.
    """
    column = _prompts_column(texts_first=False)
    answered = itertools.product(_ASKING_KEYS, _ANSWER_KEYS)
    column = column._replace(fallbacks=(*column.fallbacks, *answered))
    keys = *_ANSWER_KEYS, *SENTENCES.names
    form, entries = read_form(file, column, None, prefers_chats=chat, more_keys=keys)
    for entry in entries:
        with naming_line(file, entry.line):
            if _has_answer(form, entry):
                return None
    return _prompts_of(file, form, entries, chat)


def checked_prompt(cell: Any, chat: bool) -> Any:
    """Returns a cell as a string, token ids or checked messages, which need a `chat`."""
    prompt = parse_turns(cell)
    if not is_conversation(prompt):
        return _checked_text(prompt, "prompt")
    _check_is_chat(chat)
    return as_messages(prompt)


class _Reader:
    """Finds the text and the prompt of each record of one file."""

    def __init__(self, form: Form, chat: bool) -> None:
        self._form = form
        self._chat = chat
        self._has_unread_prompt = False

    def text_and_prompt(self, entry: Entry, finds_prompts: bool) -> Prompted:
        """Returns a record's text and its prompt.

        Args:
            entry: The record.
            finds_prompts: Whether to read a prompt even if no flag names its column, and the
                record is no chat record.
        """
        form = self._form
        line, cell, fields = entry
        if form.is_chat_record and form.key in CONVERSATION_KEYS:
            cell = chats.read_conversation(cell, form.key)
            if not form.prompts.given:
                return self._exchange(entry, cell)
        elif form.texts.given or form.is_chat_record:
            cell = parse_turns(cell)

        unlabelled, cell = token_ids.split_by_labels(form.texts, cell, fields)
        if unlabelled and form.prompts.given:
            raise InputError("the labels of -100 mark a prompt, so give no --prompt-column")
        if unlabelled:
            return Prompted(line, cell, unlabelled)

        prompt = None
        if form.prompts.given or form.is_chat_record or finds_prompts or is_conversation(cell):
            prompt = self._prompt(fields)
        if is_conversation(cell):
            turns = chats.read_conversation(cell)
            return self._exchange(entry, chats.whole_conversation(prompt, turns))

        text = _checked_text(cell, "text")
        if prompt is not None or self._chat:
            self._check_is_answer(text, prompt, fields)
        if prompt is None:
            self._note_unread_prompt(entry)
            return Prompted(line, text, None if unlabelled is None else "")
        prompt = self._with_system(fields, prompt)
        # The library tidies messages too, and needs their spelling to resume a job of 0.1.0.
        spelling: Any = fields.get("prompt")
        if form.prompts.given and has_plain_turns(spelling) and prompt == as_messages(spelling):
            prompt = spelling
        return Prompted(line, text, prompt)

    def prompt_alone(self, entry: Entry) -> Any:
        """Returns a record's prompt, where no text is wanted."""
        form = self._form
        _, cell, fields = entry
        if form.key == "instruction" and isinstance(cell, str):
            return self._with_system(fields, chats.alpaca_prompt(fields))
        if form.key in CONVERSATION_KEYS and form.is_chat_record:
            turns = chats.read_conversation(cell, form.key)
            return self._with_system(fields, chats.before_answer(turns))
        if form.key in (*CONVERSATION_KEYS, *PAIR_KEYS) and is_conversation(parse_turns(cell)):
            beside = self._prompt(fields) if form.key in PAIR_KEYS else None
            turns = chats.whole_conversation(beside, chats.read_conversation(cell))
            return self._with_system(fields, chats.before_answer(turns))
        if form.key in PAIR_KEYS and form.is_chat_record:
            prompt = self._prompt(fields)
            if prompt is None:
                raise InputError("this pair has no prompt: add one, or name the prompts' --column")
            return self._with_system(fields, prompt)
        self._note_unread_prompt(entry)
        prompt = checked_prompt(token_ids.without_padding(form.texts, cell, fields), self._chat)
        return self._with_system(fields, prompt)

    def check_unread_prompts(self, file: TextFile) -> None:
        """Refuses a file whose prompts were left unread, or only warns if the user chose so."""
        if not self._has_unread_prompt:
            return
        if not self._form.texts.given:
            raise InputError(
                f"{file} holds prompts beside its texts: --prompt-column names their column, "
                "and --column alone reads the texts without them"
            )
        logger.warning(f"{file}: only the --column is read; --prompt-column adds its prompts")

    def _prompt(self, fields: Fields) -> Any:
        """Returns the prompt that stands beside a record's text, or None if there is none."""
        form = self._form
        cell: Any
        # A column called instruction may also hold token ids or messages.
        if form.prompt_keys == ("instruction",) and isinstance(fields.get("instruction", ""), str):
            cell = chats.alpaca_prompt(fields)
        elif form.prompt_keys == ("prompt",):
            cell = fields.get("prompt")
        else:
            cell = chats.pair_prompt(fields, form.prompt_keys)
        if cell is None:
            return None
        return checked_prompt(token_ids.without_padding(form.prompts, cell, fields), self._chat)

    def _exchange(self, entry: Entry, turns: list[Any]) -> Prompted:
        exchange = chats.cut_at_answer(turns)
        prompt, text = exchange.as_pair()
        exchange.check_has_prompt()
        prompt = self._with_system(entry.fields, prompt)
        return Prompted(entry.line, text, prompt, is_cut=bool(exchange.later))

    def _with_system(self, fields: Fields, prompt: Any) -> Any:
        """Adds a record's system message, and refuses messages outside a chat."""
        # In any other table, a column `system` may well name the system that wrote the text.
        if self._chat or self._form.is_chat_record:
            prompt = chats.with_own_system(fields, prompt)
        if is_conversation(prompt):
            _check_is_chat(self._chat)
        return prompt

    def _check_is_answer(self, text: Any, prompt: Any, fields: Fields) -> None:
        """Refuses a text that is another speaker's message, or that its prompt already holds."""
        turn = fields.get(self._form.message_path)
        role = as_messages([turn])[0]["role"] if is_turn(turn) else "assistant"
        if self._chat and role != "assistant":
            raise InputError(
                f"the --column is a {role} message here, and no answer: "
                "give the whole list of messages as the --column, with no --prompt-column"
            )
        if continues_a_turn(prompt) and prompt[-1]["content"] == text:
            raise InputError(
                "the prompt ends in this very answer: "
                "give that list of messages as the --column, with no --prompt-column"
            )

    def _note_unread_prompt(self, entry: Entry) -> None:
        form = self._form
        keys = form.prompt_keys if form.key in ("output", *PAIR_KEYS) else ("prompt",)
        prompts = [entry.fields.data[key] for key in keys if key in entry.fields]
        self._has_unread_prompt |= any(prompt and prompt != entry.cell for prompt in prompts)


def _prompts_column(texts_first: bool) -> Column:
    first, second = (SENTENCES, PROMPTS) if texts_first else (PROMPTS, SENTENCES)
    names = first.names + second.names
    return SENTENCES._replace(names=names, ranked=True, fallbacks=_PROMPT_FALLBACKS)


def _prompts_of(file: TextFile, form: Form, entries: list[Entry], chat: bool) -> list[Line]:
    reader = _Reader(form, chat)
    lines = []
    for entry in entries:
        with naming_line(file, entry.line):
            lines.append(Line(entry.line, reader.prompt_alone(entry)))
    reader.check_unread_prompts(file)
    return lines


def _has_answer(form: Form, entry: Entry) -> bool:
    """Tells whether a record has an answer beside its prompt, or a chat that ends in one."""
    values = entry.fields.data
    if any(str(values.get(key, "")).strip() for key in _ANSWER_KEYS):
        return True
    # Beside a chat record, a column `text` only repeats the chat.
    texts = [] if form.is_chat_record else [values[key] for key in SENTENCES.names if key in values]
    asked = [values[key] for key in _ASKING_KEYS if values.get(key)]
    # Either column may be the one that was read, so both are compared with its cell.
    if texts and any(value != entry.cell for value in [*texts, *asked]):
        return True
    cells = map(parse_turns, [*texts, *map(values.get, CONVERSATION_KEYS)])
    ends = (as_messages(cell)[-1] for cell in cells if is_conversation(cell))
    return any(turn["role"] == "assistant" for turn in ends)


def _checked_text(cell: Any, role: str) -> Any:
    """Refuses a cell that is neither a string nor token ids. Its `role` is "text" or "prompt"."""
    if not isinstance(cell, str) and not token_ids.is_ids(cell):
        forms = "a string or a list of token ids (or, as a prompt, of messages)"
        raise InputError(f"the {role} must be {forms}, not {reprlib.repr(cell):.40}")
    return cell


def _check_is_chat(chat: bool) -> None:
    if not chat:
        raise InputError("this record is a chat of messages, which needs --chat")


def _notice(file: TextFile, lines: list[int], noun: str, state: str) -> None:
    if lines:
        subject = counted(len(lines), f"{noun} is", f"{noun}s are")
        logger.warning(f"{file}: {subject} {state}, the first on line {lines[0]:,}")
