"""Turns a config.json into an `Architecture`."""

from typing import Annotated, Any

from msgspec import Meta

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.architecture import Architecture, LayerType, QueryGrowth
from sentspace_jax.models.transformer.config import Config, Key, Size
from sentspace_jax.models.transformer.families import Family
from sentspace_jax.models.transformer.layers import FULL, SLIDING
from sentspace_jax.models.transformer.rotary import ORIGINAL, read_rotary, scaling_of

# These settings of a family are not fields of `Architecture`. They go into its `layer_types`.
_ROTARY_SETTINGS = "rotary_base", "sliding_base", "rotary_share"
_Rate = Annotated[float, Meta(ge=0, lt=1e300)]


def read_architecture(config: Config, family: Family) -> Architecture:
    """Returns the architecture that `transformers` would build from a config.

    Raises:
        InputError: If a setting is wrong or is not implemented. The message names it.
    """
    config = config._replace(values={**family.defaults, **config.values})
    for key, only in {"quantization_config": None, **family.required}.items():
        config.require(key, only)
    if family.check:
        family.check(config)
    if config.get("per_layer_config"):
        raise InputError(f"{config.source}: per_layer_config is not supported")
    found = {
        field: config.get(*setting) if isinstance(setting, Key) else setting
        for field, setting in family.settings.items()
    }
    width = found["width"]
    heads = found["heads"]
    derived = {"mlp_width": 4 * width, "key_heads": heads, "head_size": width // heads}
    derived["attention_out_bias"] = found.get("attention_bias", True)
    found |= {field: value for field, value in derived.items() if found.get(field) is None}

    def check_divides(field: str, whole: int) -> None:
        if whole % found[field]:
            key = family.settings[field].name
            raise InputError(f"{config.source}: {key} is {found[field]}, which must divide {whole}")

    check_divides("key_heads", heads)
    if "head_size" not in family.settings:
        check_divides("heads", width)
    if "rotary_base" in found:
        found |= _positional_settings(config, family, found)
    return Architecture(**{name: found[name] for name in found if name not in _ROTARY_SETTINGS})


def _positional_settings(config: Config, family: Family, found: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of `Architecture` that say how a rotary model treats positions."""
    depth = found["depth"]
    positions = found["positions"]
    ropes = {name: _rope_parameters(config, family, found, name) for name in (FULL, SLIDING)}
    kinds = {name: read_rotary(rope, found["head_size"], positions) for name, rope in ropes.items()}
    for rope in ropes.values():
        # LongRoPE is implemented only within the original context, as `read_rotary` explains.
        if scaling_of(rope) == "longrope":
            positions = min(positions, rope.get(ORIGINAL, Size, positions))

    def layer_type(window: int | None, rotates: bool) -> LayerType:
        kind = kinds[SLIDING if window else FULL]
        if not rotates:
            kind = LayerType((0.0,) * len(kind.frequencies))
        return kind._replace(window=window) if window and window < positions else kind

    blocks = [*map(layer_type, family.windows(config, depth), family.rotations(config, depth))]
    types = tuple(dict.fromkeys(blocks))
    pattern = tuple(map(types.index, blocks)) if len(types) > 1 else ()
    return {
        "positions": positions,
        "layer_types": types,
        "layer_pattern": pattern,
        "query_growth": _query_growth(ropes[FULL]) if family.growing_queries else None,
    }


def _query_growth(rope: Config) -> QueryGrowth | None:
    """Reads how queries grow with their position, which stands among the rotary settings."""
    rate = rope.get("llama_4_scaling_beta", _Rate)
    return QueryGrowth(rate, rope.get(ORIGINAL, Size)) if rate else None


def _rope_parameters(config: Config, family: Family, found: dict[str, Any], name: str) -> Config:
    """Gathers the rotary settings for one type of block into a single object.

    Newer configs keep them in `rope_parameters`. Older configs spread them over `rope_scaling` and
    the top level.

    Args:
        config: The whole config.
        family: The model's family.
        found: The values that have been read for the family's `settings`.
        name: The type of block, `FULL` or `SLIDING`.
    """
    scaling = config.section("rope_scaling")
    rope = config.section("rope_parameters")
    base = found["rotary_base"]
    if "sliding_base" in found:
        # Each type of block has its own section, and `rope_scaling` is only for full attention.
        rope = rope.section(name)
        if name == SLIDING:
            base = found["sliding_base"]
        elif scaling.values:
            rope = scaling._replace(values={**rope.values, **scaling.values})
    else:
        rope = scaling if scaling.values else rope
        for nested in FULL, SLIDING:
            rope.require(nested, None)
    if "rotary_share" not in found:
        for holder in config, rope:
            holder.require("partial_rotary_factor", 1)
    values = {"rope_theta": base, "partial_rotary_factor": found.get("rotary_share", 1)}
    values |= {key: value for key, value in rope.values.items() if value is not None}
    kind = values.get("rope_type", values.get("type"))
    if isinstance(kind, str):
        kind = family.former_scalings.get(kind, kind)
        values["rope_type"] = kind
    if kind in ("yarn", "longrope") and config.get(ORIGINAL):
        values[ORIGINAL] = config.get(ORIGINAL, Size)
    return rope._replace(values=values)
