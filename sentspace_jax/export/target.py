"""Finds out what an export must know about the model that the other tool will run."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.gguf.header import Header, find_gguf, quick_digest, read_header
from sentspace_jax.models.gguf.settings import short_context
from sentspace_jax.models.gguf.tokenizer import TOKENS
from sentspace_jax.models.sources import CONFIG, find_source
from sentspace_jax.models.transformer.rotary import ORIGINAL
from sentspace_jax.models.transformer.special_tokens import TOKENIZER
from sentspace_jax.space.chats import template_of
from sentspace_jax.space.prompts import place_of_style
from sentspace_jax.storage.model_paths import remembered_folder
from sentspace_jax.storage.records import parse_json
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.messages import in_turns

_END_OF_THINKING = "</think>"


class Target(NamedTuple):
    """The model for which a vector is exported.

    Attributes:
        model_type: The model's family, as a Hugging Face config.json names it.
        short_context: The longest context in which llama.cpp rotates positions as the fit did, or
            None if any will do. A model with LongRoPE, such as Phi-3.5, has two sets of rotary
            factors. A fit uses the short set, as `transformers` does for a short text, but
            llama.cpp chooses by the size of its whole context.
        gguf_file: The model's GGUF file, if the vector was fitted on one.
        skips_thinking: Whether the vector is a chat's style that was fitted after an empty
            `<think>` block, which llama.cpp writes only if thinking is turned off.
        can_think: Whether the vector is a chat's style, and the model has a token `</think>`.
    """

    model_type: str
    short_context: int | None = None
    gguf_file: str | None = None
    skips_thinking: bool = False
    can_think: bool = False


def read_target(vectors: Vectors, model: LanguageModel | None) -> Target:
    """Describes the loaded `model`, or else the one that the vectors name, without loading it.

    Raises:
        InputError: If the model cannot be found, or is not a pretrained transformer.
    """
    if model is not None:
        if is_from_gguf(model.weights_signature):
            return _gguf_target(vectors, read_header(Path(model.name)))
        return _config_target(vectors, model.read_file or (lambda name: None))
    try:
        if is_from_gguf(vectors.weights_signature) or find_gguf(vectors.model):
            return _gguf_target(vectors, _fitted_header(vectors))
        name = "@".join(filter(None, [vectors.model, vectors.revision]))
        source = find_source(name, vectors.fingerprint)
        source.file(CONFIG)  # refuses a folder that no longer holds a model
    except InputError as error:
        raise InputError(f"{error}; if that model has moved, name it with --model") from error
    return _config_target(vectors, source.read)


def is_from_gguf(signature: Mapping[str, Any] | None) -> bool:
    """Tells whether a `LanguageModel.weights_signature` is that of a model from a GGUF file."""
    return "gguf" in (signature or {})


def _fitted_header(vectors: Vectors) -> Header:
    """Opens the GGUF file of the fit. Another quantisation under its name would say other text."""
    digest = (vectors.weights_signature or {}).get("gguf")
    for name in (vectors.model, remembered_folder(vectors.fingerprint)):
        path = find_gguf(name)
        if path is not None:
            header = read_header(path)
            if digest in (None, quick_digest(header)):
                return header
    raise InputError(f"{vectors.model} no longer holds the weights that the vectors were fitted on")


def _gguf_target(vectors: Vectors, header: Header) -> Target:
    tokens = header.metadata.get(TOKENS, list, [])
    last = [tokens[token] for token in _end_of_style_prompt(vectors) if token < len(tokens)]
    return Target(
        header.family.model_type,
        short_context(header),
        header.name,
        skips_thinking=_END_OF_THINKING in last,
        can_think=_is_chat_style(vectors) and _END_OF_THINKING in tokens,
    )


def _config_target(vectors: Vectors, read_file: Callable[[str], bytes | None]) -> Target:
    """Describes a model by its Hugging Face files."""

    def read_json(name: str) -> dict[str, Any]:
        return parse_json(read_file(name) or b"{}", f"{vectors.model}: {name}")

    config = read_json(CONFIG)
    if not isinstance(config.get("model_type"), str):
        raise InputError(f"{vectors.model} is no Hugging Face model; use --format safetensors")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    context = None
    if "long_factor" in rope:
        context = config.get(ORIGINAL) or rope.get(ORIGINAL) or 4096
    ids = _end_of_style_prompt(vectors)
    added = read_json(TOKENIZER).get("added_tokens") if _is_chat_style(vectors) else None
    ends = {token["id"] for token in added or () if token["content"] == _END_OF_THINKING}
    return Target(
        config["model_type"], context, skips_thinking=not ends.isdisjoint(ids), can_think=bool(ends)
    )


def with_thinking(target: Target, vectors: Vectors, model: Callable[[], LanguageModel]) -> Target:
    """Completes `skips_thinking` for a style that holds no prompt, by rendering one.

    Args:
        target: What `read_target` returned.
        vectors: The vectors that are exported.
        model: Loads the model. It is called only for one that can think.
    """
    place = place_of_style(vectors)
    if place is None or not target.can_think:
        return target
    loaded = model()
    ids = template_of(loaded)(in_turns("Hello"), vectors.framing.chat_template_kwargs, place)
    return target._replace(skips_thinking=_END_OF_THINKING in loaded.tokenizer.decode(ids[-3:]))


def _is_chat_style(vectors: Vectors) -> bool:
    return vectors.chat and vectors.is_style


def _end_of_style_prompt(vectors: Vectors) -> Sequence[int]:
    """Returns the last few ids of the first prompt of a chat's style, or none for other vectors."""
    prompts = vectors.framing.prompts
    return prompts[0].ids[-3:] if prompts and _is_chat_style(vectors) else ()
