"""Loads a `LanguageModel` from the files that Hugging Face's `save_pretrained` writes."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.sources import Source
from sentspace_jax.models.transformer import weights
from sentspace_jax.models.transformer.architecture import NO_WINDOW, Architecture
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.models.transformer.families import Family
from sentspace_jax.models.transformer.files import list_weights, read_config
from sentspace_jax.models.transformer.memory import choose_dtype
from sentspace_jax.models.transformer.signature import Sample, hash_samples, sampled_indices
from sentspace_jax.models.transformer.special_tokens import match_tokenizer, read_tokenizer
from sentspace_jax.storage.tensors import FLOATS
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.tokenizer import PretrainedTokenizer

HALF_PRECISION_MARGIN = 1.0
"""The default margin, in logits, for a checkpoint that other tools run in half precision.

Rounding there moves each token's lead over its rivals, so a vector needs a margin to survive it. A
wider margin would put long sentences out of a vector's reach. The effect of the margin is
measured in docs/results/portability.md.
"""

# The layers that some families store as the first and the second half of one tensor.
_HALVES = "mlp_gate", "mlp_in"
# A tensor is hashed this many values at a time.
_PIECE = 2**20
# These settings change the logits but do not show in the tensors' names or shapes. The fingerprint
# includes each of them where it is in use.
_OPTIONAL_SETTINGS = (
    *("scaled_embedding", "score_size", "score_cap", "logit_cap", "layer_pattern", "query_growth"),
    *("score_multiplier", "input_multiplier", "residual_multiplier", "logit_divisor"),
)


def read_transformer(
    source: Source, site: str | int | None, mesh: Mesh | None, plan: Mapping[str, Any]
) -> LanguageModel:
    """Loads a transformer, and checks all that it can before it downloads the weights.

    Args:
        source: The place where the model's files are.
        site: Where the offset is added, or None for the default site.
        mesh: A mesh with one axis over which to split the weights, or None to keep them whole.
        plan: Settings of a `Plan`, from which `memory.choose_dtype` decides the weights' type.

    Raises:
        InputError: If the files are not a valid checkpoint of a supported family, or the weights do
            not fit in memory.
    """
    config, family, sizes = read_config(source)
    abstract = weights.abstract_transformer(sizes).at_site(site)
    if mesh is not None:
        abstract = weights.sharded_shapes(abstract, mesh)
    # Refuse a model that is too large before downloading it. Only the config can say yet how the
    # weights are stored. If it does not say, the smaller type is assumed.
    declared = _declared_dtype(config) or "bfloat16"
    choose_dtype(source.name, abstract, declared == "bfloat16", plan)
    tokenizer = read_tokenizer(source, config, family, sizes.vocab_size)
    checkpoint = Checkpoint(source.name, list_weights(source, family), family, sizes)
    dtype = choose_dtype(source.name, abstract, checkpoint.in_bfloat16, plan)
    network = weights.fill(weights.shapes_in(dtype, abstract), checkpoint.read, source.name)
    checkpoint.check_unread()
    tokenizer = match_tokenizer(
        tokenizer, checkpoint.fingerprint, source, config, family, sizes.vocab_size
    )
    signature = checkpoint.signature(_declared_dtype(config))
    is_site_open = site is None and source.fingerprint is None  # stored vectors name their own
    if is_site_open and signature["half_precision"] and not _is_chat_model(source):
        # A high site needs a long vector to give a wide margin to a text that has no prompt, and
        # other tools' rounding then moves the first token's lead by more than that margin.
        network = network.at_site("block")
    return LanguageModel(
        network=network.replace(start_id=tokenizer.start_id),
        tokenizer=tokenizer,
        preprocess=Preprocessing(),
        name=source.name,
        fingerprint=checkpoint.fingerprint(tokenizer),
        revision=source.revision,
        site=str(network.site),
        read_file=source.read,
        default_margin=HALF_PRECISION_MARGIN if signature["half_precision"] else None,
        weights_signature=signature,
    )


def identify_transformer(source: Source) -> tuple[str, dict[str, Any]]:
    """Returns a checkpoint's fingerprint and weights signature, without loading it on a device."""
    config, family, sizes = read_config(source)
    tokenizer = read_tokenizer(source, config, family, sizes.vocab_size)
    checkpoint = Checkpoint(source.name, list_weights(source, family), family, sizes)
    checkpoint.scan()
    checkpoint.check_unread()
    tokenizer = match_tokenizer(
        tokenizer, checkpoint.fingerprint, source, config, family, sizes.vocab_size
    )
    return checkpoint.fingerprint(tokenizer), checkpoint.signature(_declared_dtype(config))


def _is_chat_model(source: Source) -> bool:
    """Tells whether a checkpoint has a chat template. A hub that is out of reach is no error."""
    config = source.optional("tokenizer_config.json", needs_hub=False)
    if config is not None and b'"chat_template"' in config.read_bytes():
        return True
    return source.optional("chat_template.jinja", needs_hub=False) is not None


def _declared_dtype(config: Config) -> Any:
    """Returns the dtype in which a plain `from_pretrained` loads the model, if it is stated."""
    return config.get("dtype", default=config.get("torch_dtype"))


class StoredTensor(Protocol):
    """A tensor in a file, whose values are read only when they are asked for."""

    @property
    def dtype(self) -> str:
        """The type of the values, as safetensors names it."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""

    def mapped(self) -> np.ndarray:
        """Returns the values, as a view of the file if that is possible."""


class Checkpoint:
    """A reader of a checkpoint's tensors, which checks and hashes each as it is read.

    It hands out one tensor at a time, so that loading needs little more memory than the model's
    size. The fingerprint and the signature cover the tensors that have been read so far.
    """

    def __init__(
        self, name: str, stored: Mapping[str, StoredTensor], family: Family, sizes: Architecture
    ) -> None:
        """Prepares to read the `stored` tensors of the model `name`, as `family` lays them out."""
        self._name = name
        self._family = family
        self._sizes = sizes
        self._digests: dict[str, str] = {}
        self._samples: dict[str, Sample] = {}
        self._stored = dict(stored)
        self._embedding = f"{family.tensors['embedding']}.weight"
        self._unembedding = f"{family.tensors['unembedding']}.weight"
        if sizes.tied and self._embedding not in self._stored and self._unembedding in self._stored:
            self._stored[self._embedding] = self._stored.pop(self._unembedding)
        if family.ties_if_absent and not sizes.tied and self._embedding in self._stored:
            self._stored.setdefault(self._unembedding, self._stored[self._embedding])

    @property
    def in_bfloat16(self) -> bool:
        """Whether all the checkpoint's matrices are stored in bfloat16."""
        matrices = [stored for stored in self._stored.values() if len(stored.shape) > 1]
        return all(stored.dtype == "BF16" for stored in matrices)

    def read(self, layer: str, leaf: str, shape: tuple[int, ...], block: int | None) -> np.ndarray:
        """Reads one weight, converted from the family's layout to ours. It is a `weights.Reader`.

        Args:
            layer: A field of `Transformer` or `Block`, such as "mlp_in".
            leaf: The field within that layer, such as "kernel", "bias" or "scale".
            shape: The shape that the result must have.
            block: The block's number, or None for a weight outside the blocks.
        """
        family = self._family
        sizes = self._sizes

        def tensor(layer: str, *shape: int) -> np.ndarray:
            name = family.tensors[layer].format(block) + (".bias" if leaf == "bias" else ".weight")
            if leaf == "kernel" and family.inputs_first:
                return self._fetch(name, shape[::-1]).T
            return self._fetch(name, shape)

        if leaf == "scale" and family.scales_less_one:
            return 1 + tensor(layer, *shape).astype(np.float32)
        if layer in _HALVES and family.tensors.get("mlp_gate") == family.tensors["mlp_in"]:
            return np.split(tensor(layer, 2 * shape[0], *shape[1:]), 2)[_HALVES.index(layer)]
        if layer != "attention_in" or family.grouped_by_head:
            return tensor(layer, *shape)
        # `Block` wants the outputs ordered by key head, each with its queries, key and value.
        queries = sizes.heads * sizes.head_size
        keys = sizes.key_heads * sizes.head_size
        if layer in family.tensors:
            parts = np.split(tensor(layer, *shape), [queries, queries + keys])
        else:
            outputs = {"queries": queries, "keys": keys, "values": keys}
            parts = [tensor(part, count, *shape[1:]) for part, count in outputs.items()]
        return np.hstack([part.reshape(sizes.key_heads, -1) for part in parts]).reshape(shape)

    def scan(self) -> None:
        """Reads each tensor for the fingerprint and the signature, and keeps none of them."""
        for name, stored in self._stored.items():
            if not (self._sizes.tied and name == self._unembedding):
                self._fetch(name, stored.shape)

    def check_unread(self) -> None:
        """Refuses any tensor that was not read, except an exact copy of a tied embedding."""
        unread = self._stored.keys() - self._digests.keys()
        copy = self._unembedding
        if copy in unread:
            unread.remove(copy)
            self._fetch(copy, (self._sizes.vocab_size, self._sizes.width))
            if self._digests.pop(copy) != self._digests[self._embedding]:
                raise InputError(
                    f"{self._name}: tie_word_embeddings is true, but {copy} is not "
                    f"{self._embedding}; to use both, set it to false"
                )
        if unread:
            raise InputError(
                f"{self._name} has the tensor {min(unread)}, which its config has no place for"
            )

    def fingerprint(self, tokenizer: PretrainedTokenizer) -> str:
        """Hashes everything that decides which tokens a vector decodes to.

        Vector files store this hash, so any change to how it is computed would orphan them.
        """
        sizes = self._sizes
        types = sizes.layer_types
        # The frequencies are rounded, so that a difference in the last bit between maths libraries
        # does not change the hash.
        frequencies = [f"{frequency:.2e}" for kind in types for frequency in kind.frequencies]
        content = {
            "tensors": self._digests,
            "vocabulary": tokenizer.vocabulary,
            "start_and_ends": [tokenizer.start_id, *tokenizer.end_ids],
            "settings": [sizes.heads, sizes.activation, sizes.norm_epsilon, sizes.parallel],
            "frequencies": frequencies,
        }
        # An optional setting is hashed only where it is in use, so that support for a new setting
        # leaves the fingerprints of all other models as they are.
        optional = {name: getattr(sizes, name) for name in _OPTIONAL_SETTINGS}
        optional["amplitudes"] = {
            index: f"{kind.amplitude:.4e}"
            for index, kind in enumerate(types)
            if kind.amplitude != 1
        }
        optional["windows"] = {
            index: kind.window for index, kind in enumerate(types) if kind.window != NO_WINDOW
        }
        content |= {name: value for name, value in optional.items() if value}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def signature(self, declared_dtype: Any = None) -> dict[str, Any]:
        """Returns the `LanguageModel.weights_signature` of the tensors that have been read.

        Beside the hashes of `signature.py`, it says whether other tools usually run this model in
        half precision. They do if its weights are stored that way, or if its config declares it.
        """
        is_stored_so = any(stored.dtype in ("BF16", "F16") for stored in self._stored.values())
        is_half = is_stored_so or declared_dtype in ("bfloat16", "float16", "half")
        return {**hash_samples(self._samples.values()), "half_precision": is_half}

    def _fetch(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Returns a tensor as it is stored, after checking its type, shape and values."""
        if name not in self._stored:
            raise InputError(f"{self._name} lacks the tensor {name}")
        stored = self._stored[name]
        if stored.dtype not in FLOATS:
            raise InputError(f"{self._name}: {name} is {stored.dtype}, which is not supported")
        if stored.shape != shape:
            raise InputError(f"{self._name}: {name} has shape {stored.shape}, expected {shape}")
        tensor = stored.mapped()
        if name not in self._digests:
            self._digests[name] = self._digest(name, tensor.ravel())
            values = tensor[sampled_indices(shape)].astype(np.float32)
            self._samples[name] = Sample(name, shape, values)
        return tensor

    def _digest(self, name: str, values: np.ndarray) -> str:
        """Hashes a tensor's values as float32, and refuses any that is not finite.

        The values are converted a piece at a time, so that the tensor is never copied whole.
        """
        digest = hashlib.sha256()
        for first in range(0, len(values), _PIECE):
            piece = np.ascontiguousarray(values[first : first + _PIECE], "<f4")
            if not np.isfinite(piece).all():
                raise InputError(f"{self._name}: {name} holds NaN or infinity")
            digest.update(piece.data)
        return digest.hexdigest()
