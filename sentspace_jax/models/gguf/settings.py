"""Turns a GGUF model's metadata into the `Architecture` that llama.cpp would run."""

from typing import Any

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.models.gguf import families
from sentspace_jax.models.gguf.header import Header
from sentspace_jax.models.gguf.tokenizer import TOKENS
from sentspace_jax.models.transformer.architecture import Architecture, LayerType, QueryGrowth
from sentspace_jax.models.transformer.config import Config, Depth, Positive, Size
from sentspace_jax.models.transformer.rotary import ORIGINAL, read_rotary

_SIZES = {
    "positions": "context_length",
    "width": "embedding_length",
    "mlp_width": "feed_forward_length",
    "heads": "attention.head_count",
}
_ORIGINAL_CONTEXT = "rope.scaling.original_context_length"


def read_architecture(header: Header) -> Architecture:
    """Returns the architecture of a GGUF model.

    Raises:
        InputError: If a setting is missing, wrong or not implemented. The message names it.
    """
    family = header.family
    epsilon = "layer_norm_epsilon" if family.settings["centred_norm"] else "layer_norm_rms_epsilon"
    _check_complete(header, ["block_count", *_SIZES.values(), f"attention.{epsilon}"])
    header.metadata.require(header.key("attention.causal"), True)
    found = {field: _get(header, key, Size) for field, key in _SIZES.items()}
    heads = found["heads"]
    found["depth"] = _get(header, "block_count", Depth)
    found["key_heads"] = _get(header, "attention.head_count_kv", Size, heads)
    found["head_size"] = _get(header, "attention.key_length", Size, found["width"] // heads)
    if heads % found["key_heads"]:
        key = header.key("attention.head_count_kv")
        raise InputError(f"{header.name}: {key} is {found['key_heads']}, which must divide {heads}")
    if family.rotary:
        found |= _positional_settings(header, found)
    tensors = header.tensors
    return Architecture(
        vocab_size=_vocab_size(header),
        norm_epsilon=_get(header, f"attention.{epsilon}", Positive),
        tied=families.UNEMBEDDING not in tensors,
        attention_bias="blk.0.attn_q.bias" in tensors or "blk.0.attn_qkv.bias" in tensors,
        attention_out_bias="blk.0.attn_output.bias" in tensors,
        mlp_bias="blk.0.ffn_down.bias" in tensors,
        **found,
        **family.settings,
        **_family_settings(header, found),
    )


def short_context(header: Header) -> int | None:
    """Returns the longest context in which llama.cpp takes LongRoPE's short factors, if any."""
    if families.SHORT_ROPE_FACTORS not in header.tensors:
        return None
    return _original_context(header)


def _get(header: Header, name: str, kind: Any, default: Any = None) -> Any:
    """Reads a setting. One that is listed for each block must be the same in all of them."""
    key = header.key(name)
    value = header.metadata.values.get(key)
    if isinstance(value, list) and value:
        if value.count(value[0]) < len(value):
            raise InputError(f"{header.name}: {key} differs between blocks, which is not supported")
        value = value[0]
    return Config({key: value}, header.name).get(key, kind, default)


def _check_complete(header: Header, settings: list[str]) -> None:
    """Refuses a file that lacks any of these settings, and names all that it lacks."""
    present = header.metadata.values
    missing = [key for key in map(header.key, settings) if key not in present]
    if missing:
        also = "" if TOKENS in present else f", and a tokenizer ({TOKENS})"
        raise InputError(f"{header.name} is not a whole model: it lacks {', '.join(missing)}{also}")


def _vocab_size(header: Header) -> int:
    embedding = header.tensors.get(families.EMBEDDING)
    if embedding is not None:
        return embedding.shape[0]
    # Such a file is refused when its weights are read, unless it is too large in any case.
    return len(header.metadata.get(TOKENS, list, [""]))


def _family_settings(header: Header, found: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of `Architecture` that only some families have."""
    is_27b = found["depth"] == header.family.depth_of_27b
    score_size = found["width"] // found["heads"] if is_27b else None
    match header.architecture:
        case "gptneox":
            return {"parallel": _get(header, "use_parallel_residual", bool)}
        case "gemma2":
            return {
                "score_size": score_size,
                "score_cap": _get(header, "attn_logit_softcapping", Positive, 50),
                "logit_cap": _get(header, "final_logit_softcapping", Positive, 30),
            }
        case "gemma3":
            logit_cap = _get(header, "final_logit_softcapping", float, 0)
            return {"score_size": score_size, "logit_cap": logit_cap or None}
        case "mistral3":
            rate = _get(header, "attention.temperature_scale", float, 0)
            return {"query_growth": QueryGrowth(rate, _original_context(header)) if rate else None}
        case "granite":
            return {
                "logit_divisor": _get(header, "logit_scale", Positive),
                "score_multiplier": _get(header, "attention.scale", float, 0) or None,
                "input_multiplier": _get(header, "embedding_scale", float, 0) or None,
                "residual_multiplier": _get(header, "residual_scale", float, 0) or None,
            }
    return {}


def _positional_settings(header: Header, found: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields `positions`, `layer_types` and `layer_pattern` of a rotary model."""
    family = header.family
    positions = found["positions"]
    if short_context(header):  # LongRoPE's factors for a longer context are not implemented
        positions = min(positions, _original_context(header))
    rotated = _get(header, "rope.dimension_count", Size, found["head_size"])
    if rotated > found["head_size"] or (family.rotates_neighbours and rotated < found["head_size"]):
        raise InputError(f"{header.name}: cannot rotate {rotated} of {found['head_size']}")
    base = _get(header, "rope.freq_base", Positive, 10_000)
    full = _rotation(header, rotated, base, scaled=True)
    if header.architecture == "granite" and not _get(header, "rope.scaling.finetuned", bool, True):
        full = _unrotated(full)  # llama.cpp uses this key to say that Granite has no positions

    blocks = [full] * found["depth"]
    usual_window = 4096 if header.architecture == "gemma2" else 0
    window = _get(header, "attention.sliding_window", int, usual_window)
    if family.window_period and window > 0:
        # For OLMo 3 this key is a list with a truth value for each block, which llama.cpp ignores.
        key = header.key("attention.sliding_window_pattern")
        period = header.metadata.get(key, Depth | list, family.window_period)
        period = family.window_period if isinstance(period, list) else period
        base = _get(header, "rope.freq_base_swa", Positive, family.window_base or base)
        sliding = _rotation(header, rotated, base, scaled=family.scales_windows)
        if window < positions:
            sliding = sliding._replace(window=window)
        blocks = _repeated([sliding] * (period - 1) + [full], found["depth"])
    elif family.unrotated_period:
        run = [full] * (family.unrotated_period - 1) + [_unrotated(full)]
        blocks = _repeated(run, found["depth"])
    types = tuple(dict.fromkeys(blocks))
    pattern = tuple(map(types.index, blocks)) if len(types) > 1 else ()
    return {"positions": positions, "layer_types": types, "layer_pattern": pattern}


def _repeated(run: list[LayerType], depth: int) -> list[LayerType]:
    """Repeats a run of blocks' types until there is a type for each of `depth` blocks."""
    return [run[block % len(run)] for block in range(depth)]


def _unrotated(kind: LayerType) -> LayerType:
    return LayerType((0.0,) * len(kind.frequencies))


def _original_context(header: Header) -> int:
    return _get(header, _ORIGINAL_CONTEXT, Size, _get(header, "context_length", Size))


def _rotation(header: Header, rotated: int, base: float, *, scaled: bool) -> LayerType:
    """Computes the rotary frequencies and the amplitude of one type of block.

    Linear scaling and YaRN are named in the metadata, and `read_rotary` gives their formulas. The
    scalings of Llama 3 and LongRoPE come as a tensor that holds a divisor for each frequency.

    Args:
        header: The model's header.
        rotated: The number of coordinates in a head that rotate.
        base: The base of the frequencies.
        scaled: Whether the model's scaling applies to these blocks.
    """
    rope: dict[str, Any] = {"rope_theta": base}
    kind = _get(header, "rope.scaling.type", ("none", "linear", "yarn", "longrope"), "linear")
    if scaled and kind != "none":
        older_factor = _get(header, "rope.scale_linear", float, 0)  # the key that 2023's files have
        rope["rope_type"] = "yarn" if kind == "yarn" else "linear"
        rope["factor"] = _get(header, "rope.scaling.factor", float, older_factor) or 1
        rope[ORIGINAL] = _original_context(header)
    if header.architecture == "mistral3":  # no other family's code reads these keys
        rope["beta_fast"] = _get(header, "rope.scaling.yarn_beta_fast", Positive | None)
        rope["beta_slow"] = _get(header, "rope.scaling.yarn_beta_slow", Positive | None)
        rope["mscale"] = 1.0
        rope["mscale_all_dim"] = _get(header, "rope.scaling.yarn_log_multiplier", float, 0)
    rotation = read_rotary(Config(rope, header.name), rotated, _original_context(header))
    if not scaled:
        return rotation
    frequencies = np.array(rotation.frequencies, np.float32) / _divisors(header, rotated // 2)
    amplitude = rotation.amplitude * _get(header, "rope.scaling.attn_factor", Positive, 1)
    return LayerType(tuple(frequencies.tolist()), amplitude)


def _divisors(header: Header, count: int) -> np.ndarray:
    """Returns the number by which each of `count` rotary frequencies is divided."""
    for name in (families.ROPE_FACTORS, families.SHORT_ROPE_FACTORS):
        if name in header.tensors:
            tensor = header.tensors[name]
            if tensor.dtype != "F32" or tensor.shape != (count,) or not (tensor.values() > 0).all():
                raise InputError(f"{header.name}: {name} must hold {count} positive float32 values")
            return tensor.values()
    return np.ones(count, np.float32)
