"""Reads a checkpoint's config and finds the file of each tensor, without importing JAX."""

import re
from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.models.sources import CONFIG, Source
from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import FAMILIES, Family
from sentspace_jax.models.transformer.settings import read_architecture
from sentspace_jax.storage.records import read_json
from sentspace_jax.storage.tensors import Stored, list_tensors

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
# A shard's name may hold no folder, and nothing that the hub's client would take for a wildcard.
_SHARD = re.compile(r"[^/\\*?\[]+\.safetensors")
# Older checkpoints store causal masks and rotary frequencies, which follow from the config.
_BUFFER = re.compile(r".*\.(attn|attention)\.(masked_)?bias|.*rotary_emb\.inv_freq")


def read_config(source: Source) -> tuple[Config, Family, Architecture]:
    """Reads a model's config.json, and returns it with its family and its architecture.

    Raises:
        InputError: If the family or one of the settings is not implemented.
    """
    config = Config(read_json(source.file(CONFIG)), source.name)
    family = FAMILIES[config.get("model_type", FAMILIES)]
    return config, family, read_architecture(config, family)


def list_weights(source: Source, family: Family) -> dict[str, Stored]:
    """Returns where each of the language model's tensors is stored, by name without the root."""
    # Heads for other tasks, such as `score` and `v_head`, lie outside the root.
    own = family.root, *(f"{name.partition('.')[0]}." for name in family.tensors.values())
    return {
        name.removeprefix(family.root): stored
        for path in _weight_files(source)
        for name, stored in list_tensors(path).items()
        if name.startswith(own) and not _BUFFER.fullmatch(name)
    }


def _weight_files(source: Source) -> list[Path]:
    """Returns the single safetensors file or all the shards, which are downloaded if need be."""
    path = source.file(_WEIGHTS, _INDEX, advice="; pickled weights are never loaded")
    if path.name == _WEIGHTS:
        return [path]
    shards = Config(read_json(path), str(path)).get("weight_map", dict[str, str]).values()
    if not all(map(_SHARD.fullmatch, shards)):
        raise InputError(f"{path}: weight_map must name safetensors files beside it")
    return [source.file(name) for name in sorted(set(shards))]
