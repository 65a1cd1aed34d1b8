"""Loads a `LanguageModel` from a GGUF file: its weights, its tokenizer and its chat template."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.gguf import families
from sentspace_jax.models.gguf.header import Header, check_downloaded, quick_digest, read_header
from sentspace_jax.models.gguf.rounding import default_margin
from sentspace_jax.models.gguf.settings import read_architecture
from sentspace_jax.models.gguf.tokenizer import KIND, TOKENS, GgufTokenizer, read_tokenizer
from sentspace_jax.models.transformer import weights
from sentspace_jax.models.transformer.architecture import Architecture
from sentspace_jax.models.transformer.checkpoint import Checkpoint
from sentspace_jax.models.transformer.families import Family
from sentspace_jax.models.transformer.memory import choose_dtype
from sentspace_jax.storage.gguf_file import GgufTensor
from sentspace_jax.storage.tensors import FLOATS
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import PretrainedTokenizer

_ROTARY_TENSORS = families.ROPE_FACTORS, families.SHORT_ROPE_FACTORS, families.LONG_ROPE_FACTORS


def read_gguf_model(
    path: Path, site: str | int | None, mesh: Mesh | None, plan: Mapping[str, Any]
) -> LanguageModel:
    """Loads a GGUF model, and checks all that it can before it unpacks the weights.

    Args:
        path: The model's file, or any part of a split model.
        site: Where the offset is added, or None for the middle block.
        mesh: A mesh with one axis over which to split the weights, or None to keep them whole.
        plan: Settings of a `Plan`, from which `memory.choose_dtype` decides the weights' type.

    Raises:
        InputError: If the file is not a whole model of a supported family, or if its unpacked
            weights do not fit in memory.
    """
    header = read_header(path)
    sizes = read_architecture(header)
    # The wide margins that quantised weights need take too long a vector at a higher site.
    abstract = weights.abstract_transformer(sizes).at_site("block" if site is None else site)
    if mesh is not None:
        abstract = weights.sharded_shapes(abstract, mesh)
    checkpoint = _checkpoint(header, sizes)
    dtype = choose_dtype(f"{header.name}, once unpacked,", abstract, checkpoint.in_bfloat16, plan)
    described = _read_tokenizer(header, sizes)
    _check_types(header)
    check_downloaded(header)
    tokenizer = PretrainedTokenizer(
        path, start_id=described.start_id, end_ids=described.end_ids, content=described.content
    )
    network = weights.fill(weights.shapes_in(dtype, abstract), checkpoint.read, header.name)
    checkpoint.check_unread()
    margin = default_margin(network, tokenizer, _rounding_groups(header))
    files = _hugging_face_files(header, described)
    return LanguageModel(
        network=network.replace(start_id=tokenizer.start_id),
        tokenizer=tokenizer,
        preprocess=Preprocessing(),
        name=header.name,
        fingerprint=checkpoint.fingerprint(tokenizer),
        site=str(network.site),
        read_file=files.get,
        default_margin=margin,
        weights_signature=checkpoint.signature() | {"gguf": quick_digest(header), "margin": margin},
        chat_needs_start=described.adds_start,
    )


class _Weight(NamedTuple):
    """A tensor of a GGUF file, in the form in which `Checkpoint` reads tensors.

    Attributes:
        tensor: The tensor as it is stored.
        paired_heads: The number of heads, at the start of the tensor, whose rows are ordered for a
            rotation of neighbouring coordinates.
        head_size: The number of rows in a head.
    """

    tensor: GgufTensor
    paired_heads: int
    head_size: int

    @property
    def dtype(self) -> str:
        """The type of the unpacked values."""
        return self.tensor.dtype if self.tensor.dtype in FLOATS else "F32"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the unpacked values."""
        return self.tensor.shape

    def mapped(self) -> np.ndarray:
        """Unpacks the tensor, with each head's even rows moved before its odd rows if need be."""
        values = self.tensor.values()
        if not self.paired_heads:
            return values
        order = np.arange(len(values))
        paired = order[: self.paired_heads * self.head_size]
        paired[:] = paired.reshape(self.paired_heads, -1, 2).swapaxes(1, 2).ravel()
        return values[order]


def _checkpoint(header: Header, sizes: Architecture) -> Checkpoint:
    """Returns a reader of the model's weights, which has not yet read any."""
    paired_heads = {}
    if header.family.rotates_neighbours:
        both = sizes.heads + sizes.key_heads
        paired_heads = {"attn_q": sizes.heads, "attn_k": sizes.key_heads, "attn_qkv": both}
    stored = {}
    for name, tensor in header.tensors.items():
        layer = name.rpartition(".")[0].rpartition(".")[2]
        if name not in _ROTARY_TENSORS:
            stored[name] = _Weight(tensor, paired_heads.get(layer, 0), sizes.head_size)
    family = Family(settings={}, tensors=families.tensor_names(header.family, stored))
    return Checkpoint(header.name, stored, family, sizes)


def _read_tokenizer(header: Header, sizes: Architecture) -> GgufTokenizer:
    """Reads the tokenizer, and refuses one that is absent or does not suit the network."""
    for key in (TOKENS, KIND):
        if key not in header.metadata.values:
            raise InputError(f"{header.name} is not a whole model: it lacks a tokenizer ({key})")
    count = len(header.metadata.get(TOKENS, list))
    if count != sizes.vocab_size:
        raise InputError(
            f"{header.name} has {count:,} tokens, and embeddings for {sizes.vocab_size:,}"
        )
    return read_tokenizer(header.metadata)


def _check_types(header: Header) -> None:
    """Refuses a model with a tensor that cannot be unpacked."""
    examples = {tensor.dtype: name for name, tensor in header.tensors.items()}
    for dtype, name in examples.items():
        if not header.tensors[name].can_unpack():
            raise InputError(
                f"{header.name}: {name} is {dtype}, which the installed gguf package cannot "
                "unpack; upgrade that package, or use another quantisation"
            )


def _rounding_groups(header: Header) -> dict[str, int]:
    """Returns the `groups` of `rounding.default_margin`, from the types of the model's tensors."""
    names = families.tensor_names(header.family, header.tensors)
    names.setdefault("attention_in", names["queries"])
    if families.UNEMBEDDING not in header.tensors:
        names["unembedding"] = names["embedding"]
    groups = {}
    for layer in ("attention_in", "attention_out", "mlp_gate", "mlp_in", "mlp_out", "unembedding"):
        # Blocks may differ in their types, but a matrix's shape decides the size of the groups.
        tensor = header.tensors.get(f"{names[layer].format(0)}.weight")
        if tensor is not None and tensor.group_size > 1:
            groups[layer] = tensor.group_size
    return groups


def _hugging_face_files(header: Header, tokenizer: GgufTokenizer) -> dict[str, bytes]:
    """Returns the files from which a Hugging Face repository would give this model's chats."""
    config = tokenizer.spellings | {
        "chat_template": header.metadata.get("tokenizer.chat_template", str | None)
    }
    return {
        "tokenizer.json": msgspec.json.encode(tokenizer.content),
        "tokenizer_config.json": msgspec.json.encode(config),
    }
