"""Renders and tokenizes a model's own chat template, as `transformers` does.

There is one difference. If a message spells out a special token, such as "<|im_end|>", that stays
ordinary text, so a message cannot end its turn or pose as another speaker. To tell the template's
special tokens from a message's, each special token gets two random stand-ins:

1. In the messages, its spelling is replaced by its *escape*, and the template is rendered.
2. The spellings that are left came from the template. Each is replaced by its *alias*.
3. The escapes are turned back into spellings, and the text is tokenized by a tokenizer that knows
   the special tokens only by their aliases.
"""

import datetime
import difflib
import functools
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.meta
import jinja2.sandbox

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.storage.records import parse_json
from sentspace_jax.text.answer_place import (
    Place,
    leaves_out_reasoning,
    left_out_role,
    text_before,
    without_reasoning,
)
from sentspace_jax.text.messages import REASONING_KEYS, Message, message
from sentspace_jax.text.tokenizer import Pipeline

_TOKEN_FLAGS = "single_word", "lstrip", "rstrip", "normalized"
_OWN_VARIABLES = {"messages", "add_generation_prompt"}


class ChatTemplate:
    """Turns the messages of a chat into the ids that precede the assistant's answer.

    Attributes:
        special_ids: The ids of the special tokens, which only the template may write.
        end_of_turn: The first special token that the template writes after an answer. If it writes
            none, this is the model's end token.
    """

    def __init__(self, model: LanguageModel) -> None:
        """Reads the template from the model's files, and raises `InputError` if there is none."""
        self._name = model.name
        self._start_id = model.tokenizer.start_id if model.chat_needs_start else None
        config = _read_json(model, "tokenizer_config.json")
        source = _template_source(model, config)
        content = _read_json(model, "tokenizer.json")
        if source is None or not content:
            raise InputError(
                f"{model.name} has no chat template: choose an instruction-tuned model, "
                "or give the prompts without --chat"
            )
        self._template = self._guarded(_environment().from_string, source)
        self.source = source
        self._reads_tool_calls = "tool_calls" in source
        read = jinja2.meta.find_undeclared_variables(_environment().parse(source))
        self._argument_names = read - _OWN_VARIABLES
        self._variables = _token_variables(_read_json(model, "special_tokens_map.json") | config)
        # Aliases and escapes begin with these digits. Filters such as `upper` leave digits alone,
        # and no message holds so many random ones by chance.
        self._nonce = str(10**30 + secrets.randbelow(10**30))
        if _read_json(model, "config.json").get("model_type") in ("llama", "gpt2"):
            content |= _as_its_class_splits(content, config)
        self._read_tokenizer(content, _added_tokens(content, config))
        # A trial chat shows what the template writes after an answer.
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Qwerty"}]
        after = self._tokenize(self._render({}, turns, False).rpartition("Qwerty")[2])
        ends = [token for token in after if token in self.special_ids]
        self.end_of_turn: int = [*ends, *model.tokenizer.end_ids][0]

    def __call__(
        self,
        messages: Sequence[Message],
        kwargs: Mapping[str, Any] | None = None,
        place: Place = Place.ANSWER,
    ) -> list[int]:
        """Returns the ids that precede the assistant's answer to these messages.

        Args:
            messages: The prompt. If the assistant has the last turn, the answer goes on with it.
            kwargs: Further variables for the template, which have passed `check_kwargs`.
            place: Where in the assistant's turn the ids end.

        Raises:
            InputError: If the template fails, or would leave out a part of the prompt.
        """
        render = functools.partial(self._render, kwargs or {})
        role = left_out_role(render, messages)
        if role is not None:
            raise InputError(
                f"the chat template of {self._name} leaves out a {role} message of this prompt: "
                "move its words into another message"
            )
        if not self._reads_tool_calls and any("tool_calls" in turn for turn in messages):
            raise InputError(
                f"the chat template of {self._name} leaves out tool_calls: "
                "write each call in its message's content, or choose another model"
            )
        if leaves_out_reasoning(render, messages):
            messages = without_reasoning(messages)
        ids = self._tokenize(text_before(render, messages, place))
        if not ids:
            raise InputError(f"the chat template of {self._name} gives no token for a prompt")
        if self._start_id is None or ids[0] == self._start_id:
            return ids
        return [self._start_id, *ids]

    def generation_ids(self, messages: Sequence[Message]) -> list[int]:
        """Returns the ids of any messages and the generation prompt, with no check or change."""
        return self._tokenize(self._render({}, messages, True))

    def leaves_out_reasoning(
        self, messages: Sequence[Message], kwargs: Mapping[str, Any] | None
    ) -> bool:
        """Tells whether a prompt ends in an answer's reasoning, which this template omits."""
        return leaves_out_reasoning(functools.partial(self._render, kwargs or {}), messages)

    def drops_leading_spaces(self, kwargs: Mapping[str, Any] | None) -> bool:
        """Tells whether a chat has the same ids with and without a space before its answer."""
        question = message("user", "Hi")
        chats = [[question, message("assistant", answer)] for answer in ("Hello", " Hello")]
        bare, spaced = (self._tokenize(self._render(kwargs or {}, chat, False)) for chat in chats)
        return bare == spaced

    def sample_chat_ids(
        self, answer: str, kwargs: Mapping[str, Any] | None
    ) -> tuple[list[int], list[int]]:
        """Tokenizes a chat in which the user says "Hi", to show how an answer joins its prompt.

        Returns:
            The ids of the prompt, and the ids that `answer` has after them. Those include any space
            that the template writes before it.
        """
        render = functools.partial(self._render, kwargs or {})
        question = [message("user", "Hi")]
        before = text_before(render, question, Place.ANSWER)
        whole = render([*question, message("assistant", answer)], False)
        space = " " if whole.startswith(f"{before} {answer}") else ""
        ids = self._tokenize(before)
        return ids, self._tokenize(before + space + answer)[len(ids) :]

    def check_kwargs(self, kwargs: Mapping[str, Any]) -> None:
        """Refuses a variable that the template never reads, which would silently do nothing."""
        for name in kwargs:
            if name in _OWN_VARIABLES:
                raise InputError(f"chat_template_kwargs cannot set {name}: the prompts decide it")
            if name not in self._argument_names:
                close = difflib.get_close_matches(name, self._argument_names, 1)
                advice = f"did you mean {close[0]!r}?" if close else "leave it out"
                raise InputError(
                    f"the chat template of {self._name} never reads {name!r:.40}: {advice}"
                )

    def _read_tokenizer(self, content: dict[str, Any], added: list[dict[str, Any]]) -> None:
        """Builds a tokenizer that knows each special token only by its alias.

        Args:
            content: The content of tokenizer.json.
            added: The entries of its added tokens, special or not.
        """
        special = [token for token in added if token["special"]]
        self.special_ids = {token["id"] for token in special}
        # The longest come first, because one spelling may begin with another.
        spellings = sorted((token["content"] for token in special), key=len, reverse=True)
        self._aliases: dict[str, str] = {}
        self._escapes: dict[str, str] = {}
        for index, spelling in enumerate(spellings):
            self._aliases[spelling] = f"{self._nonce}0{index:07}"
            self._escapes[spelling] = f"{self._nonce}1{index:07}"

        renamed = []
        for token in added:
            alias = self._aliases.get(token["content"], token["content"])
            renamed.append(token | {"content": alias, "special": False})
        self._pipeline = Pipeline(content | {"added_tokens": renamed})
        # The library may give a renamed token a new id, which must be mapped back to the model's.
        vocabulary = self._pipeline.tokenizer.get_vocab()
        self._true_ids: dict[int, Any] = {
            vocabulary[token["content"]]: token["id"] for token in renamed
        }

    def _render(
        self, kwargs: Mapping[str, Any], messages: Sequence[Message], add_generation_prompt: bool
    ) -> str:
        """Returns the text of a chat, with aliases for the template's special tokens."""
        given: dict[str, Any] = {"tools": None, "documents": None} | self._variables
        given |= self._escaped({**kwargs, "messages": [*map(_with_reasoning_keys, messages)]})
        given["add_generation_prompt"] = add_generation_prompt
        rendered = _replace(self._guarded(self._template.render, given), self._aliases)
        return _replace(rendered, {escape: spelling for spelling, escape in self._escapes.items()})

    def _escaped(self, value: Any) -> Any:
        """Replaces the special tokens in the strings of a nested value by their escapes."""
        if isinstance(value, str):
            return _replace(value, self._escapes)
        if isinstance(value, Mapping):
            return {self._escaped(key): self._escaped(item) for key, item in value.items()}
        return [*map(self._escaped, value)] if isinstance(value, list) else value

    def _tokenize(self, rendered: str) -> list[int]:
        return [self._true_ids.get(token, token) for token in self._pipeline.encode(rendered)]

    def _guarded(self, function: Callable[[Any], Any], argument: Any) -> Any:
        """Calls a function that runs the template, and turns any failure into an `InputError`."""
        try:
            return function(argument)
        except Exception as error:  # a template is a program, which may fail in any way
            cause = " ".join(str(error).split()) or type(error).__name__
            raise InputError(f"the chat template of {self._name} failed: {cause:.300}") from error


def _with_reasoning_keys(turn: Message) -> Message:
    """Copies a message's reasoning to the keys under which templates look for it."""
    found = [turn[key] for key in REASONING_KEYS if key in turn]
    return {"thinking": found[0], **turn, "reasoning_content": found[0]} if found else turn


def _replace(text: str, replacements: Mapping[str, str]) -> str:
    """Replaces keys by their values in one pass. Where several keys match, the first one wins."""
    present = [re.escape(key) for key in replacements if key in text]
    if not present:
        return text
    return re.sub("|".join(present), lambda match: replacements[match[0]], text)


def _read_file(model: LanguageModel, name: str) -> bytes | None:
    return model.read_file(name) if model.read_file else None


def _read_json(model: LanguageModel, name: str) -> dict[str, Any]:
    """Reads one of the model's JSON files. A file that is absent gives an empty object."""
    content = _read_file(model, name)
    return {} if content is None else parse_json(content, f"{model.name}: {name}")


def _template_source(model: LanguageModel, config: dict[str, Any]) -> str | None:
    """Returns the Jinja source of the model's chat template, if it has one."""
    content = _read_file(model, "chat_template.jinja")
    if content is not None:
        return content.decode("utf-8-sig", "replace")
    # Mistral Small 3.1 has its template only in the file of its processor.
    holder = config if config.get("chat_template") else _read_json(model, "chat_template.json")
    source = holder.get("chat_template")
    if isinstance(source, list):
        entries = (entry for entry in source if isinstance(entry, dict))
        defaults = (entry for entry in entries if entry.get("name") == "default")
        source = next(defaults, {}).get("template")
    return source if isinstance(source, str) and source else None


def _added_tokens(content: dict[str, Any], config: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns tokenizer.json's added tokens, and other tokens that the config calls special."""
    added = {token["content"]: token for token in content.get("added_tokens") or []}
    names = list(_token_variables(config).values())
    for key in ("additional_special_tokens", "extra_special_tokens"):
        names.extend(config.get(key) or ())
    vocabulary = content["model"]["vocab"]
    plain = dict.fromkeys(_TOKEN_FLAGS, False)
    for name in filter(lambda name: isinstance(name, str), names):
        if name not in added and isinstance(vocabulary, dict) and name in vocabulary:
            added[name] = plain | {"id": vocabulary[name], "content": name, "special": True}
    return list(added.values())


def _as_its_class_splits(content: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Returns the entries of tokenizer.json that `transformers` 5 overrides, with their values.

    For a Llama or a GPT-2, it splits text as the config's `tokenizer_class` prescribes, whatever
    tokenizer.json says.
    """
    kind = str(config.get("tokenizer_class"))
    spaced = config.get("add_prefix_space")
    step: dict[str, Any]
    if kind.startswith("GPT2Tokenizer"):
        step = {"type": "ByteLevel", "add_prefix_space": bool(spaced), "trim_offsets": True}
    elif kind.startswith("LlamaTokenizer") and "ByteLevel" not in str(content.get("decoder")):
        if spaced is False:
            scheme = "never"
        elif config.get("legacy"):
            scheme = "always"
        else:
            scheme = "first"
        step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    else:
        return {}
    return {"normalizer": None, "pre_tokenizer": step}


def _token_variables(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the spellings of `bos_token` and its like, each stored as a string or an object."""
    variables = {}
    for name, value in config.items():
        spelling = value.get("content") if isinstance(value, dict) else value
        if name.endswith("_token") and isinstance(spelling, str):
            variables[name] = spelling
    return variables


class _Generation(jinja2.ext.Extension):
    """Accepts the tag {% generation %}, which marks an answer for training and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (as jinja2 declares it)

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def _environment() -> jinja2.Environment:
    """Makes a Jinja sandbox with the filters and functions that chat templates expect."""

    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        allowed = options.keys() & {"indent", "separators", "sort_keys"}
        return json.dumps(
            value, ensure_ascii=ensure_ascii, **{name: options[name] for name in allowed}
        )

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson  # jinja2's own filter would escape HTML
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return environment
