"""Tests whether a `transformers` model has the weights that a vector was fitted on.

The test compares signatures. A signature holds hashes of a few sampled values of each parameter, so
the test is quick even for a large model.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.models.sources import Source, find_source
from sentspace_jax.models.transformer.checkpoint import identify_transformer
from sentspace_jax.models.transformer.signature import (
    Sample,
    hash_samples,
    same_weights,
    sampled_indices,
)
from sentspace_jax.storage.vectors import Vectors

_WAY_OUT = "to apply it all the same, give check_weights=False"
# These parts of a multimodal model never see a text, and a fit does not read them.
_IMAGE_PARTS = "vision_tower", "multi_modal_projector"


def checked_signature(model: Any, vector: Vectors) -> dict[str, Any]:
    """Returns the signature of the fit's weights, and refuses a model that has other weights."""
    signature = vector.weights_signature
    if signature is None:  # an older file
        try:
            signature = _signature_of(find_fitted_model(vector, model), vector.fingerprint)
        except InputError as error:
            raise InputError(
                f"cannot tell whether this model has the weights that the vector was fitted on: "
                f"{error}; {_WAY_OUT}"
            ) from error
    if not has_weights(model, signature):
        raise InputError(
            f"this vector was fitted on {vector.model}, and this model has other weights (another "
            f"checkpoint, a fine-tune, an active adapter or a quantised copy); {_WAY_OUT}"
        )
    return signature


def has_weights(model: Any, signature: Mapping[str, Any]) -> bool:
    """Tests whether the model's parameters match a `LanguageModel.weights_signature`."""
    if getattr(model, "is_quantized", False):
        return False
    is_offloaded = any(parameter.is_meta for parameter in model.parameters())
    return same_weights(signature, hash_samples(_samples(model, "", is_offloaded)))


def find_fitted_model(vector: Vectors, model: Any) -> Source:
    """Finds the files of the model that the vector names, or else the folder of the given model.

    The caller must still check those files against the vector's fingerprint.
    """
    name = "@".join(filter(None, [vector.model, vector.revision]))
    try:
        return find_source(name, vector.fingerprint)
    except InputError:
        folder = getattr(model, "name_or_path", "")
        if folder and Path(folder).is_dir():
            return find_source(folder, vector.fingerprint)
        raise


@functools.cache
def _signature_of(source: Source, fingerprint: str) -> dict[str, Any]:
    """Reads a whole checkpoint, checks its fingerprint, and returns its signature."""
    found, signature = identify_transformer(source)
    if found != fingerprint:
        raise InputError(f"{source.name} is not the model that it was fitted on, or has changed")
    return signature


def _samples(module: Any, name: str, is_offloaded: bool) -> Iterator[Sample]:
    """Samples each parameter of the module and its children that acts on a text's logits."""
    if _is_idle_adapter(module):
        yield from _samples(module.base_layer, name, is_offloaded)
        return
    with _loaded(module) if is_offloaded else contextlib.nullcontext():
        for parameter in module.parameters(recurse=False):
            if parameter.is_meta:  # it has no values, so the signature will not match
                continue
            shape = tuple(parameter.shape)
            values = parameter.detach()[sampled_indices(shape)].cpu().float().numpy()
            yield Sample(name, shape, values)
        for child_name, child in module.named_children():
            if child_name not in _IMAGE_PARTS:
                yield from _samples(child, f"{name}.{child_name}", is_offloaded)


def _loaded(module: Any) -> contextlib.AbstractContextManager[None]:
    """Returns a context in which the parameters that a `device_map` has offloaded are loaded."""
    # Only accelerate offloads models, so it is installed whenever this line is reached.
    from accelerate import utils  # type: ignore[import-not-found, import-untyped, unused-ignore]

    return utils.align_module_device(module)


def _is_idle_adapter(module: Any) -> bool:
    """Tests for a PEFT layer that changes nothing, because it is off or is an untrained LoRA."""
    children = dict(module.named_children())
    if "base_layer" not in children:
        return False
    if getattr(module, "disable_adapters", False):
        return True
    if len(children.get("lora_magnitude_vector", ())):  # DoRA also rescales the matrix
        return False
    # LoRA adds the product B A to a matrix, and starts with B = 0.
    factors = list(children["lora_B"].parameters()) if "lora_B" in children else []
    return bool(factors) and not any(factor.is_meta or factor.any() for factor in factors)
