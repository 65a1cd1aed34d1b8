"""Reads a checkpoint's config and finds the file of each tensor, without importing JAX."""

import re
from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.models.sources import CONFIG, Source
from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import FAMILIES, Family
from sentspace_jax.models.transformer.multimodal import MULTIMODAL, text_part
from sentspace_jax.models.transformer.settings import read_architecture
from sentspace_jax.models.transformer.tensor_names import own_names
from sentspace_jax.storage.records import read_json
from sentspace_jax.storage.tensors import Stored, list_tensors

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
# A shard's name may hold no folder, and nothing that the hub's client would take for a wildcard.
_SHARD = re.compile(r"[^/\\*?\[]+\.safetensors")


def read_config(source: Source) -> tuple[Config, Family, Architecture]:
    """Reads a model's config.json, and returns it with its family and its architecture.

    For a model that also takes images, all three are those of its language model.

    Raises:
        InputError: If the family or one of the settings is not implemented.
    """
    config = Config(read_json(source.file(CONFIG)), source.name)
    model_type = config.get("model_type", (*FAMILIES, *MULTIMODAL))
    if model_type in MULTIMODAL:
        config, family = text_part(config)
    else:
        family = FAMILIES[model_type]
    return config, family, read_architecture(config, family)


def list_weights(source: Source, family: Family) -> dict[str, Stored]:
    """Returns where each of the language model's tensors is stored, by name without the root."""
    stored: dict[str, Stored] = {}
    for path in _weight_files(source):
        stored |= list_tensors(path)
    return {own: stored[name] for own, name in own_names(stored, family, source.name).items()}


def _weight_files(source: Source) -> list[Path]:
    """Returns the single safetensors file or all the shards, which are downloaded if need be."""
    path = source.file(_WEIGHTS, _INDEX, advice="; pickled weights are never loaded")
    if path.name == _WEIGHTS:
        return [path]
    shards = Config(read_json(path), str(path)).get("weight_map", dict[str, str]).values()
    if not all(map(_SHARD.fullmatch, shards)):
        raise InputError(f"{path}: weight_map must name safetensors files beside it")
    return [source.file(name) for name in sorted(set(shards))]
