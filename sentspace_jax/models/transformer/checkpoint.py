"""A `LanguageModel` from the files that Hugging Face's `save_pretrained` writes."""

import hashlib
import json
import re
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.models.sources import CONFIG, GENERATION_CONFIG, Source
from sentspace_jax.models.transformer import weights
from sentspace_jax.models.transformer.blocks import Architecture
from sentspace_jax.models.transformer.families import FAMILIES, Config, Family, read_architecture
from sentspace_jax.runtime.devices import check_memory
from sentspace_jax.storage.records import read_json
from sentspace_jax.storage.tensors import FLOATS, Stored, list_tensors
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import PretrainedTokenizer

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
# No folder, and nothing that the hub's client would take for a wildcard.
_SHARD = re.compile(r"[^/\\*?\[]+\.safetensors")
# Older checkpoints store causal masks and rotary frequencies, which follow from the config.
_BUFFER = re.compile(r".*\.((attn|attention)\.(masked_)?bias|rotary_emb\.inv_freq)")


def read_transformer(source: Source, site: str | int | None, mesh: Mesh | None) -> LanguageModel:
    """Checks all that it can before it fetches the weights."""
    config = Config(read_json(source.file(CONFIG)), source.name)
    family = FAMILIES[config.get("model_type", FAMILIES)]
    sizes = read_architecture(config, family)
    abstract = weights.abstract_transformer(sizes).at_site(site)
    if mesh is not None:
        abstract = weights.sharded_shapes(abstract, mesh)
    check_memory(source.name, weights.bytes_per_device(abstract))
    tokenizer = _read_tokenizer(source, config, sizes.vocab_size)
    checkpoint = Checkpoint(source, family, sizes)
    network = weights.fill(abstract, checkpoint.read).replace(start_id=tokenizer.start_id)
    checkpoint.check_unread()
    return LanguageModel(
        network=network,
        tokenizer=tokenizer,
        preprocess=Preprocessing(),
        name=source.name,
        fingerprint=checkpoint.fingerprint(tokenizer),
        revision=source.revision,
        site=str(network.site),
        find_file=source.optional,
    )


def _read_tokenizer(source: Source, config: Config, vocab_size: int) -> PretrainedTokenizer:
    configs = [config]
    if (path := source.folder / GENERATION_CONFIG).is_file():
        configs.append(Config(read_json(path), f"{source.name}: {path.name}"))
    starts, ends = (
        [token for one in configs for token in _token_ids(one, key, vocab_size)]
        for key in ("bos_token_id", "eos_token_id")
    )
    if not ends:
        raise InputError(f"{source.name} has no eos_token_id, so its sentences could not end")
    start_id, end_ids = (starts or ends)[0], tuple(dict.fromkeys(ends))
    return PretrainedTokenizer(source.file("tokenizer.json"), start_id=start_id, end_ids=end_ids)


def _token_ids(config: Config, key: str, vocab_size: int) -> list[int]:
    value = config.get(key, default=[])
    ids = value if isinstance(value, list) else [value]
    for token in ids:
        check_integer(f"{config.source}: {key}", token, 0, vocab_size - 1)
    return ids


def _weight_files(source: Source) -> list[Path]:
    path = source.file(_WEIGHTS, _INDEX, advice="; pickled weights are never loaded")
    if path.name == _WEIGHTS:
        return [path]
    shards = Config(read_json(path), str(path)).get("weight_map", dict[str, str]).values()
    if not all(map(_SHARD.fullmatch, shards)):
        raise InputError(f"{path}: weight_map must name safetensors files beside it")
    return [source.file(name) for name in sorted(set(shards))]


class Checkpoint:
    """Hands out tensors one at a time, so that loading needs little more than the model's size."""

    def __init__(self, source: Source, family: Family, sizes: Architecture) -> None:
        self._name, self._family, self._sizes = source.name, family, sizes
        self._digests: dict[str, str] = {}
        self._unread: dict[str, Stored] = {
            name.removeprefix(family.root): stored
            for path in _weight_files(source)
            for name, stored in list_tensors(path).items()
        }

    def read(self, layer: str, leaf: str, shape: tuple[int, ...], block: int | None) -> np.ndarray:
        """A `weights.Reader`, which turns the family's layout into that of `Block`."""
        family, sizes = self._family, self._sizes

        def tensor(layer: str, *shape: int) -> np.ndarray:
            name = family.tensors[layer].format(block) + (".bias" if leaf == "bias" else ".weight")
            if leaf == "kernel" and family.inputs_first:
                return self._fetch(name, shape[::-1]).T
            return self._fetch(name, shape)

        if layer != "attention_in" or family.grouped_by_head:
            return tensor(layer, *shape)
        queries, keys = sizes.heads * sizes.head_size, sizes.key_heads * sizes.head_size
        if layer in family.tensors:
            parts = np.split(tensor(layer, *shape), [queries, queries + keys])
        else:
            outputs = {"queries": queries, "keys": keys, "values": keys}
            parts = [tensor(part, count, *shape[1:]) for part, count in outputs.items()]
        return np.hstack([part.reshape(sizes.key_heads, -1) for part in parts]).reshape(shape)

    def check_unread(self) -> None:
        """Refuses any tensor that is left, but for buffers and a true copy of a tied embedding."""
        tensors = self._family.tensors
        original, copy = f"{tensors['embedding']}.weight", f"{tensors['unembedding']}.weight"
        if copy in self._unread:
            self._fetch(copy, (self._sizes.vocab_size, self._sizes.width))
            if self._digests.pop(copy) != self._digests[original]:
                raise InputError(
                    f"{self._name}: tie_word_embeddings is true, but {copy} is not {original}"
                )
        if unused := sorted(name for name in self._unread if not _BUFFER.fullmatch(name)):
            raise InputError(
                f"{self._name} has the tensor {unused[0]}, which its config.json has no place for"
            )

    def fingerprint(self, tokenizer: PretrainedTokenizer) -> str:
        """What decides the tokens that a vector decodes to. Saved vectors hold this exact hash."""
        sizes = self._sizes
        content = {
            "tensors": self._digests,
            "vocabulary": tokenizer.vocabulary,
            "start_and_ends": [tokenizer.start_id, *tokenizer.end_ids],
            "settings": [sizes.heads, sizes.activation, sizes.norm_epsilon, sizes.parallel],
            # Rounded, so that a last-bit difference between maths libraries does not show.
            "frequencies": [f"{frequency:.2e}" for frequency in sizes.frequencies],
        }
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def _fetch(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """A finite float32 tensor of this shape."""
        if name not in self._unread:
            raise InputError(f"{self._name} lacks the tensor {name}")
        stored = self._unread.pop(name)
        if stored.dtype not in FLOATS:
            raise InputError(f"{self._name}: {name} is {stored.dtype}, which is not supported")
        if stored.shape != shape:
            raise InputError(f"{self._name}: {name} has shape {stored.shape}, expected {shape}")
        tensor = np.ascontiguousarray(stored.mapped(), "<f4")
        if not np.isfinite([tensor.min(), tensor.max()]).all():  # which needs no second array
            raise InputError(f"{self._name}: {name} holds NaN or infinity")
        self._digests[name] = hashlib.sha256(tensor.data).hexdigest()
        return tensor
