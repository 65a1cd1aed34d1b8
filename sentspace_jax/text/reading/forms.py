"""Choosing where a file's texts and prompts are.

The choice is made once, from the flags and from the keys that the file has. It never depends on one
record's values, so all rows come from the same columns.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.text.reading import chats, token_ids
from sentspace_jax.text.reading.columns import SENTENCES, Column, Record, fold_name
from sentspace_jax.text.reading.fields import Fields, fields_of, spare_columns, up_to_a_fault
from sentspace_jax.text.reading.formats import read_records
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.texts import checked, naming_line

PROMPTS = Column(("prompt", "prompts"), "--prompt-column", required=False)

_OTHER_KEYS = (*chats.CONVERSATION_KEYS, *chats.PROMPT_KEYS, "output", "completion", "chosen")


class Form(NamedTuple):
    """Where the texts and the prompts of one file are.

    Attributes:
        texts: The column that is read, under its name even if the user gave its number.
        prompts: Likewise, the column of prompts. Among a record's fields it is called "prompt".
        prompt_keys: The fields that make up a prompt. "instruction" alone stands for Alpaca's.
        message_path: If the texts are at a path such as "messages.1.content", the field that holds
            the whole message, which shows who speaks. It is otherwise "".
    """

    texts: Column
    prompts: Column
    prompt_keys: tuple[str, ...]
    message_path: str

    @property
    def key(self) -> str:
        """The name of the column that is read."""
        return fold_name(self.texts.names[0])

    @property
    def is_chat_record(self) -> bool:
        """Whether that column is one by which a chat record is known, and no flag named it."""
        return self.texts.is_fallback


class Entry(NamedTuple):
    """A record's line, its cell in the column that is read, and its further values."""

    line: int
    cell: Any
    fields: Fields


def read_form(
    file: TextFile,
    default: Column,
    prompt_column: str | int | None,
    *,
    prefers_chats: bool,
    more_keys: Sequence[str] = (),
) -> tuple[Form, list[Entry]]:
    """Reads a file, and returns its form and those of its records that have a text.

    Args:
        file: The file and its options.
        default: The column to read unless the file's options name another, with its fallbacks.
        prompt_column: The name or number of the column of prompts, if the user gave one.
        prefers_chats: Whether a chat record is read even beside a column such as `text`, in which
            many datasets repeat a part of each chat or all of it. Any named column overrules this.
        more_keys: Keys to put among each record's fields, beside those that prompts need.

    Raises:
        InputError: If a record is malformed, or if a chat record's answer is blank.
    """
    texts = default.chosen(file.column)
    prompts = PROMPTS.chosen(prompt_column)._replace(required=prompt_column is not None)
    if prompts.given:
        _check_columns(file, texts, prompts)
    message_path = texts.names[0].rpartition(".")[0]
    names = [*_OTHER_KEYS, *token_ids.keys_beside(texts), *token_ids.keys_beside(prompts)]
    others = spare_columns(*names, *more_keys, *filter(None, [message_path]))
    keys = ["prompt", *(column.names[0] for column in others)]
    records = up_to_a_fault(read_records(file, [texts, prompts, *others]))
    all_fields = [fields_of(keys, record.cells[1:]) for record in records]

    found = records[0].columns if records and records[0].columns else (texts, prompts)
    prompts = found[1]
    if texts.given:
        texts = found[0]
    else:
        present = {key for record in records for key in _keys_of(record, keys)}
        prefers_chats = prefers_chats and not prompts.given
        key = _chat_key(default, records, all_fields, present, prefers_chats)
        texts = texts if key is None else Column((key,), is_fallback=True)
        records = [_read_from(file, texts, *both) for both in zip(records, all_fields, strict=True)]

    form = Form(texts, prompts, _prompt_keys(texts, prompts, all_fields), message_path)
    for record, fields in zip(records, all_fields, strict=True):
        if "" in record.cells[1:2]:
            fields["prompt"] = ""  # An empty prompt is allowed, where a missing one is not.
    kept = {id(record) for record in checked(file, records, "skip" if prompts.given else "count")}
    entries = [
        Entry(record.line, record.cells[0], fields)
        for record, fields in zip(records, all_fields, strict=True)
        if id(record) in kept
    ]
    return form, entries


def _keys_of(record: Record, keys: Sequence[str]) -> list[str]:
    """Returns those of the further `keys` that a record has, even with an empty value."""
    return [key for key, cell in zip(keys, record.cells[1:], strict=False) if cell is not None]


def _chat_key(
    default: Column,
    records: Sequence[Record],
    all_fields: Sequence[Fields],
    present: Collection[str],
    prefers_chats: bool,
) -> str | None:
    """Returns the fallback of `default` that all records are read from, or None for `default`."""
    fallbacks = {keys[0] for keys in default.fallbacks}
    if prefers_chats:
        key = chats.conversation_key(all_fields)
        if key is not None:
            return key
        if "completion" in fallbacks and "completion" in present and "prompt" in present:
            return "completion"
        if "instruction" in present and "output" in present:
            return "output" if "output" in fallbacks else "instruction"
    found = [record.fallback for record in records if not record.fault]
    return found[0] if found and all(found) else None


def _read_from(file: TextFile, texts: Column, record: Record, fields: Fields) -> Record:
    """Returns the record with the cell of the file's column `texts` first."""
    if record.fault or not (texts.is_fallback or record.fallback):
        return record
    key = texts.names[0]
    if not texts.is_fallback:
        return record._replace(fault=f"this record lacks the key {key!r}, which others have")
    with naming_line(file, record.line):
        # Some datasets leave the instruction empty, and ask their question in the input.
        cell = fields.get(key, fields.get("input", "") if key == "instruction" else "")
    return record._replace(cells=[cell, *record.cells[1:]], columns=[texts])


def _prompt_keys(texts: Column, prompts: Column, all_fields: Sequence[Fields]) -> tuple[str, ...]:
    """Returns the fields that make up the prompts of the column `texts`."""
    key = fold_name(texts.names[0])
    if prompts.given:
        is_alpaca = fold_name(prompts.names[0]) == "instruction" and key not in SENTENCES.names
        return ("instruction",) if is_alpaca else ("prompt",)
    if key in chats.PAIR_KEYS:
        return chats.pair_prompt_keys(all_fields)
    filled = {name for fields in all_fields for name in fields} - {key}
    if key == "output":
        is_alpaca = "instruction" in filled or ("input" in filled and "prompt" not in filled)
    else:
        is_alpaca = "instruction" in filled and "prompt" not in filled
    return ("instruction",) if is_alpaca else ("prompt",)


def _check_columns(file: TextFile, texts: Column, prompts: Column) -> None:
    """Refuses a column of prompts that could not be told from the texts."""
    name = prompts.names[0]
    if file.format == "text":
        raise InputError("--format text reads whole lines, so it takes no --prompt-column")
    if texts.matches((name,)):
        raise InputError(f"{file}: {name!r} holds the prompts, so name the texts' --column")
    if fold_name(texts.names[0]).startswith(f"{fold_name(name)}."):
        raise InputError(
            f"{file}: the --column stands inside its own prompt; give --column {name!r} "
            "alone, which takes the last answer as the text"
        )
