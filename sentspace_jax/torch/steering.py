"""`steered`: checking that a vector suits a `transformers` model, and hooking it in."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.export.offsets import choose_rows, project, site_of, warn_of_flaws
from sentspace_jax.models.injection import describe_injection, make_injection
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)

_Model = TypeVar("_Model")
_ROUNDING_MARGIN = 2  # see docs/results/portability.md


@contextlib.contextmanager
def steered(model: _Model, vector: Vectors) -> Iterator[_Model]:
    """Within the block, every forward pass of the model is under the vector, as in its fit.

        with steered(model, vectors[0]):
            model.generate(torch.tensor([[start_id]]), do_sample=False)

    Args:
      model: a causal language model of `transformers`, in any precision and on any device. Its
        shape is checked, but not its weights.
      vector: one row of `Vectors`, from any site and of any size.
    """
    vector = choose_rows(vector, None)
    if len(vector) > 1:
        raise InputError(f"steered takes one vector, not {len(vector):,}; give it vectors[i]")
    if (site := site_of(vector)) is None:
        raise InputError(
            f"this vector is for {vector.model}, which is no transformer; export it as safetensors"
        )
    with needs_extra("torch", "steered"):
        from sentspace_jax.torch import hooks
    decoder, blocks = hooks.find_blocks(model)
    slices = _slices(vector, site, decoder.config.hidden_size, len(blocks))
    warn_of_flaws(vector)
    _warn_of_rounding(vector, decoder.dtype)
    if site.prefix:
        hooked = hooks.Prefix(decoder, blocks, slices, _start_id(model, vector)).register()
    else:
        hooked = hooks.Shifts(decoder, blocks, slices, site).register()
    with contextlib.ExitStack() as stack:
        for handle in hooked:
            stack.callback(handle.remove)
        yield model


def _slices(vector: Vectors, site: Site, width: int, depth: int) -> np.ndarray:
    """[K, S]: the offset, or the K slices that attention mixes. Refuses another model's shape."""
    size, dim = site.slices * width, vector.z.shape[1]
    if max(site.blocks, default=0) < depth and (dim < size or dim % size == 0):
        seed = vector.injection.get("projection_seed", 0)
        injection = make_injection(size, dim, seed)
        if describe_injection(injection, seed, str(site)) == vector.injection:
            return project(vector.z, injection).reshape(-1, size)
    raise InputError(
        f"this vector was fitted at {site} of {vector.model}, and does not suit a model with "
        f"{depth} blocks of width {width}"
    )


def _warn_of_rounding(vector: Vectors, dtype: Any) -> None:
    """`from_pretrained` keeps a checkpoint's half precision, and the verdict was in float32."""
    narrow = vector.margin[vector.recovered & (vector.margin < _ROUNDING_MARGIN)]
    if dtype.itemsize < 4 and len(narrow):
        logger.warning(
            f"the model is in {dtype}, which may change a text whose margin is {narrow.min():.2f}: "
            f'load it with dtype="float32", or fit with --margin {_ROUNDING_MARGIN}'
        )


def _start_id(model: Any, vector: Vectors) -> int:
    """The recorded one or, in a file of version 0.1.0, the one that the model's configs name."""
    configs = model.config, getattr(model, "generation_config", None)

    def named(key: str) -> list[int]:
        values = [getattr(config, key, None) for config in configs]
        return [int(one) for value in values if value is not None for one in np.ravel(value)]

    recorded = [vector.fitting["start_id"]] if "start_id" in vector.fitting else []
    for token in recorded or named("bos_token_id") or named("eos_token_id"):
        if 0 <= token < model.get_input_embeddings().num_embeddings:
            return token
    raise InputError(
        "a prefix builds on the start token, which this model's config does not name; "
        "set its bos_token_id to the space's model.tokenizer.start_id"
    )
