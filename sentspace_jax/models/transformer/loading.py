"""A `LanguageModel` from the files that Hugging Face's `save_pretrained` writes."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.files import read_json
from sentspace_jax.models.transformer.blocks import Architecture
from sentspace_jax.models.transformer.checkpoint import Checkpoint
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import Layout, read_layout
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.sites import parse_site
from sentspace_jax.models.transformer.sources import Source
from sentspace_jax.runtime.devices import check_room
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.pretrained_tokenizer import PretrainedTokenizer

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


def read_transformer(source: Source, site: str | int | None = None) -> LanguageModel:
    """Checks all that it can before it fetches the weights."""
    config = Config(read_json(_needed(source, "config.json")), source.name)
    layout = read_layout(config)
    sizes = layout.architecture
    parsed = parse_site(site, depth=sizes.depth, positions=sizes.positions)
    check_room(source.name, 4 * layout.parameters)
    tokenizer = _read_tokenizer(source, config, sizes.vocab_size)
    checkpoint = Checkpoint(_weight_files(source), root=layout.names.root, source=source.name)
    weights = _read_weights(layout, checkpoint)
    if layout.tied:
        names = layout.names
        checkpoint.drop_copy(f"{names.unembedding}.weight", f"{names.embedding}.weight")
    digests = checkpoint.finish()
    return LanguageModel(
        network=Transformer(
            **weights, architecture=sizes, site=parsed, start_id=tokenizer.start_id
        ),
        tokenizer=tokenizer,
        preprocess=Preprocessing(),
        name=source.name,
        fingerprint=_fingerprint(sizes, digests, tokenizer),
        revision=source.revision,
        site=str(parsed),
    )


def at_site(model: LanguageModel, site: str | int | None) -> LanguageModel:
    """The same weights with the offset added elsewhere. None is the default site."""
    if not isinstance(model.network, Transformer):
        raise InputError(f"only a transformer has sites, and {model.name} is not one")
    sizes = model.network.architecture
    parsed = parse_site(site, depth=sizes.depth, positions=sizes.positions)
    return dataclasses.replace(model, network=model.network.replace(site=parsed), site=str(parsed))


def _needed(source: Source, file: str) -> Path:
    if (path := source.find(file)) is None:
        raise InputError(f"{source.name} has no {file}")
    return path


def _read_tokenizer(source: Source, config: Config, vocab_size: int) -> PretrainedTokenizer:
    configs = [config]
    if path := source.find("generation_config.json"):
        configs.append(Config(read_json(path), f"{source.name}: {path.name}"))
    starts, ends = (
        [token for one in configs for token in one.token_ids(key, vocab_size)]
        for key in ("bos_token_id", "eos_token_id")
    )
    if not ends:
        raise InputError(f"{source.name} has no eos_token_id, so its sentences could not end")
    return PretrainedTokenizer(
        _needed(source, "tokenizer.json"),
        start_id=(starts or ends)[0],
        end_ids=tuple(dict.fromkeys(ends)),
    )


def _weight_files(source: Source) -> list[Path]:
    if path := source.find(_WEIGHTS):
        return [path]
    if not (index := source.find(_INDEX)):
        raise InputError(f"{source.name} has no {_WEIGHTS}; pickled weights are never loaded")
    shards = read_json(index).get("weight_map")
    if not isinstance(shards, dict) or not all(map(_is_shard_name, shards.values())):
        raise InputError(f"{index}: weight_map must name safetensors files beside it")
    return [_needed(source, name) for name in sorted(set(shards.values()))]


def _is_shard_name(name: object) -> bool:
    return isinstance(name, str) and name.endswith(".safetensors") and Path(name).name == name


def _read_weights(layout: Layout, checkpoint: Checkpoint) -> dict[str, Any]:
    sizes, names, fetch = layout.architecture, layout.names, checkpoint.fetch

    def table(name: str | None, rows: int) -> Any:
        return name and jax.device_put(fetch(f"{name}.weight", rows, sizes.width))

    unembedding = None if layout.tied else names.unembedding
    return {
        "embedding": table(names.embedding, sizes.vocab_size),
        "position_embedding": table(names.position_embedding, sizes.positions),
        "blocks": tuple(jax.device_put(layout.block(fetch, index)) for index in range(sizes.depth)),
        "final_norm": jax.device_put(layout.norm(fetch, names.final_norm)),
        "unembedding": table(unembedding, sizes.vocab_size),
    }


def _fingerprint(
    sizes: Architecture, digests: Mapping[str, str], tokenizer: PretrainedTokenizer
) -> str:
    """What decides the tokens that a vector decodes to. Saved vectors hold this exact hash."""
    content = {
        "tensors": digests,
        "vocabulary": tokenizer.vocabulary,
        "start_and_ends": [tokenizer.start_id, *tokenizer.end_ids],
        "settings": [sizes.heads, sizes.activation, sizes.norm_epsilon, sizes.parallel],
        # Rounded, so that a last-bit difference between maths libraries does not show.
        "frequencies": [f"{frequency:.2e}" for frequency in sizes.frequencies],
    }
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
