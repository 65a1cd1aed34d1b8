"""A model's own chat template, rendered and tokenized as `transformers` does it.

A special token is one only where the template wrote it. Inside a message it stays text.
"""

import datetime
import json
import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.tokenizer import Pipeline

Messages = Sequence[Mapping[str, Any]]

_TOKEN_FLAGS = "single_word", "lstrip", "rstrip", "normalized"


class ChatTemplate:
    """Turns messages into the ids that come before the assistant's answer.

    Attributes:
      special_ids: those of the tokens that only the template may write.
      end_of_turn: the first of them after an answer, or else the model's end token.
    """

    def __init__(self, model: LanguageModel) -> None:
        self._name, find = model.name, model.find_file or (lambda name: None)
        config = _read_optional(find("tokenizer_config.json"))
        source, path = _template_source(find, config), find("tokenizer.json")
        if source is None or path is None:
            raise InputError(
                f"{model.name} has no chat template: choose an instruction-tuned model, "
                "or give the prompts without --chat"
            )
        self._template = self._guarded(_environment().from_string, source)
        self._variables = _token_variables(_read_optional(find("special_tokens_map.json")) | config)
        # Digits, which no filter of a template changes. No message holds them by chance.
        self._nonce = str(10**30 + secrets.randbelow(10**30))
        content = read_json(path)
        if _read_optional(find("config.json")).get("model_type") in ("llama", "gpt2"):
            content |= _as_its_class_splits(content, config)
        self._read_tokenizer(content, _added_tokens(content, config))
        turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Qwerty"}]
        after = self._tokenize(self._render(turns, False).rpartition("Qwerty")[2])
        ends = [token for token in after if token in self.special_ids]
        self.end_of_turn: int = [*ends, *model.tokenizer.end_ids][0]

    def __call__(self, messages: Messages) -> list[int]:
        """The ids of `apply_chat_template(messages, add_generation_prompt=True)`."""
        if not (ids := self._tokenize(self._render(messages, True))):
            raise InputError(f"the chat template of {self._name} gives no token for a prompt")
        return ids

    def _read_tokenizer(self, content: dict[str, Any], added: list[dict[str, Any]]) -> None:
        """It knows each special token by an alias alone, and so reads its spelling as text."""
        markers = sorted((one["content"] for one in added if one["special"]), key=len, reverse=True)
        self._aliases = {one: f"{self._nonce}0{at:07}" for at, one in enumerate(markers)}
        self._escapes = {one: f"{self._nonce}1{at:07}" for at, one in enumerate(markers)}
        self.special_ids = {one["id"] for one in added if one["special"]}
        renamed = [
            one | {"content": self._aliases.get(one["content"], one["content"]), "special": False}
            for one in added
        ]
        self._pipeline = Pipeline(content | {"added_tokens": renamed})
        vocabulary = self._pipeline.tokenizer.get_vocab()
        self._true_ids: dict[int, Any] = {vocabulary[one["content"]]: one["id"] for one in renamed}

    def _render(self, messages: Messages, add_generation_prompt: bool) -> str:
        given = {"messages": self._escaped(messages), "tools": None, "documents": None}
        given |= self._variables | {"add_generation_prompt": add_generation_prompt}
        rendered = _replace(self._guarded(self._template.render, given), self._aliases)
        return _replace(rendered, {escape: one for one, escape in self._escapes.items()})

    def _escaped(self, value: Any) -> Any:
        if isinstance(value, str):
            return _replace(value, self._escapes)
        if isinstance(value, Mapping):
            return {self._escaped(key): self._escaped(one) for key, one in value.items()}
        return [*map(self._escaped, value)] if isinstance(value, list) else value

    def _tokenize(self, rendered: str) -> list[int]:
        return [self._true_ids.get(token, token) for token in self._pipeline.encode(rendered)]

    def _guarded(self, function: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return function(argument)
        except Exception as error:  # a template is a program, which may fail in any way
            cause = " ".join(str(error).split()) or type(error).__name__
            raise InputError(f"the chat template of {self._name} failed: {cause:.300}") from error


def _replace(text: str, replacements: Mapping[str, str]) -> str:
    """In one pass, where the first of several keys that match wins."""
    present = [re.escape(key) for key in replacements if key in text]
    return re.sub("|".join(present), lambda at: replacements[at[0]], text) if present else text


def _read_optional(path: Path | None) -> dict[str, Any]:
    return {} if path is None else read_json(path)


def _template_source(find: Callable[[str], Path | None], config: dict[str, Any]) -> str | None:
    if path := find("chat_template.jinja"):
        return path.read_text("utf-8-sig", "replace")
    source = config.get("chat_template")
    if isinstance(source, list):
        named = (one for one in source if isinstance(one, dict) and one.get("name") == "default")
        source = next(named, {}).get("template")
    return source if isinstance(source, str) and source else None


def _added_tokens(content: dict[str, Any], config: dict[str, Any]) -> list[dict[str, Any]]:
    """Those of tokenizer.json, and any piece of its vocabulary that the config calls special."""
    added = {one["content"]: one for one in content.get("added_tokens") or []}
    lists = (config.get(f"{kind}_special_tokens") for kind in ("additional", "extra"))
    names = [*_token_variables(config).values(), *(one for some in lists for one in some or ())]
    vocabulary, plain = content["model"]["vocab"], dict.fromkeys(_TOKEN_FLAGS, False)
    for name in filter(lambda name: isinstance(name, str), names):
        if name not in added and isinstance(vocabulary, dict) and name in vocabulary:
            added[name] = plain | {"id": vocabulary[name], "content": name, "special": True}
    return list(added.values())


def _as_its_class_splits(content: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """For a Llama or a GPT-2, `transformers` 5 goes by the class, and not by tokenizer.json."""
    kind, spaced = str(config.get("tokenizer_class")), config.get("add_prefix_space")
    step: dict[str, Any]
    if kind.startswith("GPT2Tokenizer"):
        step = {"type": "ByteLevel", "add_prefix_space": bool(spaced), "trim_offsets": True}
    elif kind.startswith("LlamaTokenizer") and "ByteLevel" not in str(content.get("decoder")):
        scheme = "never" if spaced is False else "always" if config.get("legacy") else "first"
        step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    else:
        return {}
    return {"normalizer": None, "pre_tokenizer": step}


def _token_variables(config: dict[str, Any]) -> dict[str, Any]:
    """`bos_token` and the like, each of which is stored as a string or as an object."""
    values = {
        name: one.get("content") if isinstance(one, dict) else one for name, one in config.items()
    }
    return {
        name: one
        for name, one in values.items()
        if name.endswith("_token") and isinstance(one, str)
    }


class _Generation(jinja2.ext.Extension):
    """{% generation %} marks an answer for training, and changes no text."""

    tags = {"generation"}  # noqa: RUF012 (as jinja2 declares it)

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return jinja2.nodes.Scope(parser.parse_statements(("name:endgeneration",), True))


def _environment() -> jinja2.Environment:
    """The sandbox, with what templates expect to find in it."""

    def raise_exception(message: str) -> NoReturn:
        raise jinja2.TemplateError(message)

    def tojson(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
        allowed = options.keys() & {"indent", "separators", "sort_keys"}
        return json.dumps(
            value, ensure_ascii=ensure_ascii, **{one: options[one] for one in allowed}
        )

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = tojson  # jinja2's own escapes HTML
    environment.globals["raise_exception"] = raise_exception
    environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
    return environment
