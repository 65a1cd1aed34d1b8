"""Reading texts with their prompts, and prompts alone.

A text is a string or a list of token ids. A prompt may also be a list of messages. They stand in
two columns, or in one of the chat records of `chats.py`.
"""

import logging
import reprlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.display import counted
from sentspace_jax.text.messages import as_messages, continues_a_turn, is_conversation, is_turn
from sentspace_jax.text.reading import chats, token_ids
from sentspace_jax.text.reading.chats import CONVERSATION_KEYS, Fields
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record, fold_name
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.texts import Line, checked, naming_line

logger = logging.getLogger(__name__)

PROMPTS = Column(("prompt", "prompts"), "--prompt-column", required=False)

_ANSWER_KEYS = ("output", "completion", "chosen", "rejected")
_OTHER_KEYS = (*CONVERSATION_KEYS, *chats.PROMPT_KEYS, "output", "completion")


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

    Returns:
        The texts. Either all of them have a prompt, or none has.
    """
    reader = _Reader(file, chats.ANSWERS, prompt_column, chat)
    rows = []
    for record, fields in reader.records():
        with naming_line(file, record.line):
            rows.append(reader.pair(record, fields, wants_prompt=chat and not replaces_prompts))
    reader.check_unread_prompts()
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


def read_prompts(file: TextFile, *, chat: bool = False, texts_first: bool = False) -> list[Line]:
    """Reads prompts without texts: from the column `prompt` or `text`, or from chat records.

    A conversation that ends in an answer gives the messages before that answer.

    Args:
        file: The file and its options.
        chat: Whether the prompts will go through a chat template.
        texts_first: Whether to look for the column `text` first.
    """
    first, second = (SENTENCES, PROMPTS) if texts_first else (PROMPTS, SENTENCES)
    stand_ins = (*((key,) for key in (*CONVERSATION_KEYS, "instruction")), ("chosen",))
    default = SENTENCES._replace(names=first.names + second.names, ranked=True, stand_ins=stand_ins)
    reader = _Reader(file, default, None, chat)
    lines = []
    for record, fields in reader.records():
        with naming_line(file, record.line):
            lines.append(Line(record.line, reader.prompt_alone(record, fields)))
    reader.check_unread_prompts()
    return lines


def checked_prompt(cell: Any, chat: bool) -> Any:
    """Returns a cell as a string, token ids or checked messages, which need a `chat`."""
    prompt = chats.parse_turns(cell)
    if not is_conversation(prompt):
        return _checked_text(prompt, "prompt")
    _check_is_chat(chat)
    return as_messages(prompt)


class _Reader:
    """Finds the text and the prompt of each record of one file."""

    def __init__(
        self, file: TextFile, default: Column, prompt_column: str | int | None, chat: bool
    ) -> None:
        self._file = file
        self._chat = chat
        self._texts = default.chosen(file.column)
        self._prompts = PROMPTS.chosen(prompt_column)._replace(required=prompt_column is not None)
        self._has_unread_prompt = False
        if self._prompts.given:
            self._check_columns()
        names = [*_OTHER_KEYS, *map(token_ids.mask_name, (self._texts, self._prompts))]
        # Of a path such as "messages.1.content", the whole message shows who speaks.
        self._message_path = self._texts.names[0].rpartition(".")[0]
        if self._message_path:
            names.append(self._message_path)
        self._others = chats.optional_columns(*dict.fromkeys(names))

    def records(self) -> Iterator[tuple[Record, Fields]]:
        """Yields each record that has a text, with the values of its further keys."""
        found = read_records(self._file, [self._texts, self._prompts, *self._others])
        for record in checked(self._file, found, "skip" if self._prompts.given else "count"):
            yield record, chats.fields_of(self._others, record.cells[2:])

    def pair(self, record: Record, fields: Fields, wants_prompt: bool) -> Prompted:
        """Returns a record's text and prompt. With `wants_prompt`, any column `prompt` is read."""
        key, cell = self._main_cell(record, fields, wants_prompt)
        if key in CONVERSATION_KEYS and not self._texts.given:
            return self._exchange(record, fields, chats.read_conversation(cell, key))
        if self._texts.given or key in _ANSWER_KEYS:
            cell = chats.parse_turns(cell)

        is_record = key in _ANSWER_KEYS and not self._texts.given
        prompt = None
        if self._prompts.given or is_record or wants_prompt or is_conversation(cell):
            prompt = self._prompt(record, fields, key)
        if is_conversation(cell):
            turns = chats.read_conversation(cell)
            return self._exchange(record, fields, chats.after_prompt(prompt, turns))

        text = _checked_text(token_ids.without_padding(self._texts, cell, fields), "text")
        if isinstance(text, str) and not text.strip():
            raise InputError(f"{key} is empty: fill it in, or name the texts' --column")
        if prompt is not None or self._chat:
            self._check_is_answer(text, prompt, fields)
        if prompt is None:
            self._note_unread_prompt(record, fields, key)
        elif self._chat or key in _ANSWER_KEYS:
            prompt = self._with_system(fields, prompt)
        return Prompted(record.line, text, prompt)

    def prompt_alone(self, record: Record, fields: Fields) -> Any:
        """Returns a record's prompt, where no text is wanted."""
        key, cell = self._main_cell(record, fields, self._chat)
        if key == "output" and not self._texts.given:
            key = "instruction"
        if key == "instruction":
            return self._with_system(fields, chats.alpaca_prompt(fields))
        is_whole = key in (*CONVERSATION_KEYS, "chosen", "rejected")
        if is_whole and (not self._texts.given or is_conversation(chats.parse_turns(cell))):
            turns = chats.before_answer(chats.read_conversation(cell, key))
            return self._with_system(fields, turns)
        if key == "completion" and not self._texts.given:
            return self._with_system(fields, checked_prompt(record.cells[1], self._chat))
        self._note_unread_prompt(record, fields, key)
        prompt = checked_prompt(token_ids.without_padding(self._texts, cell, fields), self._chat)
        return self._with_system(fields, prompt) if self._chat else prompt

    def check_unread_prompts(self) -> None:
        """Refuses a file whose prompts were left unread, or only warns if the user chose so."""
        if not self._has_unread_prompt:
            return
        if not self._texts.given:
            raise InputError(
                f"{self._file} holds prompts beside its texts: --prompt-column names their column, "
                "and --column alone reads the texts without them"
            )
        logger.warning(f"{self._file}: only the --column is read; --prompt-column adds its prompts")

    def _check_columns(self) -> None:
        """Refuses a column of prompts that could not be told from the texts."""
        name = self._prompts.names[0]
        if self._file.format == "text":
            raise InputError("--format text reads whole lines, so it takes no --prompt-column")
        if self._texts.matches((name,)):
            raise InputError(
                f"{self._file}: {name!r} holds the prompts, so name the texts' --column"
            )
        if fold_name(self._texts.names[0]).startswith(f"{fold_name(name)}."):
            raise InputError(
                f"{self._file}: the --column stands inside its own prompt; give --column {name!r} "
                "alone, which takes the last answer as the text"
            )

    def _main_cell(self, record: Record, fields: Fields, prefers_chats: bool) -> tuple[str, Any]:
        """Returns the key and the value of the cell that holds a record's text or conversation.

        Many datasets have a column `text` or `prompt` beside their chats, which repeats a part of
        each or all of it. With `prefers_chats`, and no column from the user, the chat is read.
        """
        is_free = prefers_chats and not self._prompts.given
        is_alpaca = fold_name(self._prompts.names[0]) == "instruction" and "output" in fields
        if not self._texts.given and (is_free or is_alpaca):
            key = chats.conversation_key(fields) if is_free else None
            if key is not None:
                return key, fields[key]
            if "completion" in fields and record.cells[1] is not None and is_free:
                return "completion", fields["completion"]
            if "instruction" in fields and (record.cells[1] is None or "output" in fields):
                return "output", fields.get("output", "")
        return record.stand_in or fold_name(self._texts.names[0]), record.cells[0]

    def _prompt(self, record: Record, fields: Fields, key: str) -> Any:
        """Returns the prompt that stands beside the text of the column `key`, if there is one."""
        cell = record.cells[1] if len(record.cells) > 1 else None
        if self._prompts.given:
            is_named = fold_name(self._prompts.names[0]) == "instruction"
            is_alpaca = is_named or (bool(cell) and cell == fields.get("instruction"))
        else:
            is_alpaca = "instruction" in fields and (key == "output" or cell is None)
            # Some datasets leave the instruction empty, and ask their question in the input.
            is_alpaca |= "input" in fields and key == "output" and cell is None
        # A column of that name may also hold token ids or messages.
        if is_alpaca and isinstance(fields.get("instruction", ""), str):
            cell = chats.alpaca_prompt(fields)
        elif cell is None and key in ("chosen", "rejected"):
            cell = chats.conversation_to_answer(fields)
        if cell is None:
            return None
        return checked_prompt(token_ids.without_padding(self._prompts, cell, fields), self._chat)

    def _exchange(self, record: Record, fields: Fields, turns: list[Any]) -> Prompted:
        exchange = chats.cut_at_answer(turns)
        prompt, text = exchange.as_pair()
        exchange.check_has_prompt()
        prompt = self._with_system(fields, prompt)
        return Prompted(record.line, text, prompt, is_cut=bool(exchange.later))

    def _with_system(self, fields: Fields, prompt: Any) -> Any:
        prompt = chats.with_own_system(fields, prompt)
        if is_conversation(prompt):
            _check_is_chat(self._chat)
        return prompt

    def _check_is_answer(self, text: Any, prompt: Any, fields: Fields) -> None:
        """Refuses a text that is another speaker's message, or that its prompt already holds."""
        turn = fields.get(self._message_path)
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

    def _note_unread_prompt(self, record: Record, fields: Fields, key: str) -> None:
        prompt = record.cells[1] if len(record.cells) > 1 else None
        if key == "output":
            prompt = prompt or fields.get("instruction")
        self._has_unread_prompt |= bool(prompt) and prompt != record.cells[0]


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
