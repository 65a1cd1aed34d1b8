"""A `LanguageModel` from the files that Hugging Face's `save_pretrained` writes."""

import functools
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.sharding import bytes_per_device, place, sharded_shapes
from sentspace_jax.models.transformer.blocks import Architecture
from sentspace_jax.models.transformer.checkpoint import Checkpoint
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import Layout, read_layout
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.sources import Source
from sentspace_jax.models.transformer.weights import abstract_transformer, stack_blocks
from sentspace_jax.runtime.devices import check_room
from sentspace_jax.storage.records import read_json
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.pretrained_tokenizer import PretrainedTokenizer

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


def read_transformer(
    source: Source, site: str | int | None = None, shard_over: Mesh | None = None
) -> LanguageModel:
    """Checks all that it can before it fetches the weights."""
    config = Config(read_json(_needed(source, "config.json")), source.name)
    layout = read_layout(config)
    sizes = layout.architecture
    abstract = abstract_transformer(
        sizes, tied=layout.tied, attention_bias=layout.attention_bias, mlp_bias=layout.mlp_bias
    ).at_site(site)
    if shard_over is not None:
        abstract = sharded_shapes(abstract, shard_over)
    check_room(source.name, bytes_per_device(abstract))
    tokenizer = _read_tokenizer(source, config, sizes.vocab_size)
    checkpoint = Checkpoint(_weight_files(source), root=layout.names.root, source=source.name)
    network = _read_weights(abstract, layout, checkpoint).replace(start_id=tokenizer.start_id)
    if layout.tied:
        names = layout.names
        checkpoint.drop_copy(f"{names.unembedding}.weight", f"{names.embedding}.weight")
    digests = checkpoint.finish()
    return LanguageModel(
        network=network,
        tokenizer=tokenizer,
        preprocess=Preprocessing(),
        name=source.name,
        fingerprint=_fingerprint(sizes, digests, tokenizer),
        revision=source.revision,
        site=str(network.site),
    )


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


def _read_weights(abstract: Transformer, layout: Layout, checkpoint: Checkpoint) -> Transformer:
    names, fetch = layout.names, checkpoint.fetch

    def table(leaf: Any, name: str | None) -> Any:
        return leaf and place(leaf, fetch(f"{name}.weight", *leaf.shape))

    # The tables come first: each is briefly held twice, and the blocks' memory is still free.
    return abstract.replace(
        embedding=table(abstract.embedding, names.embedding),
        position_embedding=table(abstract.position_embedding, names.position_embedding),
        unembedding=table(abstract.unembedding, names.unembedding),
        blocks=stack_blocks(abstract.blocks, functools.partial(layout.block, fetch)),
        final_norm=jax.tree.map(place, abstract.final_norm, layout.norm(fetch, names.final_norm)),
    )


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
