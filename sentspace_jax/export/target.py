"""Finds out what an export must know about the model that the other tool will run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.gguf.header import Header, find_gguf, quick_digest, read_header
from sentspace_jax.models.gguf.settings import short_context
from sentspace_jax.models.sources import CONFIG, find_source
from sentspace_jax.models.transformer.rotary import ORIGINAL
from sentspace_jax.storage.model_paths import remembered_folder
from sentspace_jax.storage.records import parse_json
from sentspace_jax.storage.vectors import Vectors


class Target(NamedTuple):
    """The model for which a vector is exported.

    Attributes:
        model_type: The model's family, as a Hugging Face config.json names it.
        short_context: The longest context in which llama.cpp rotates positions as the fit did, or
            None if any will do. A model with LongRoPE, such as Phi-3.5, has two sets of rotary
            factors. A fit uses the short set, as `transformers` does for a short text, but
            llama.cpp chooses by the size of its whole context.
        gguf_file: The model's GGUF file, if the vector was fitted on one.
    """

    model_type: str
    short_context: int | None = None
    gguf_file: str | None = None


def read_target(vectors: Vectors, model: LanguageModel | None) -> Target:
    """Describes the loaded `model`, or else the one that the vectors name, without loading it.

    Raises:
        InputError: If the model cannot be found, or is not a pretrained transformer.
    """
    if model is not None:
        if is_from_gguf(model.weights_signature):
            return _gguf_target(read_header(Path(model.name)))
        return _config_target(vectors, model.read_file(CONFIG) if model.read_file else None)
    try:
        if is_from_gguf(vectors.weights_signature) or find_gguf(vectors.model):
            return _gguf_target(_fitted_header(vectors))
        name = "@".join(filter(None, [vectors.model, vectors.revision]))
        config = find_source(name, vectors.fingerprint).file(CONFIG).read_bytes()
    except InputError as error:
        raise InputError(f"{error}; if that model has moved, name it with --model") from error
    return _config_target(vectors, config)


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


def _gguf_target(header: Header) -> Target:
    return Target(header.family.model_type, short_context(header), header.name)


def _config_target(vectors: Vectors, content: bytes | None) -> Target:
    """Describes a model by the content of its config.json."""
    config = parse_json(content, f"{vectors.model}: {CONFIG}") if content else {}
    if not isinstance(config.get("model_type"), str):
        raise InputError(f"{vectors.model} is no Hugging Face model; use --format safetensors")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    if "long_factor" not in rope:
        return Target(config["model_type"])
    return Target(config["model_type"], config.get(ORIGINAL) or rope.get(ORIGINAL) or 4096)
