"""Which blocks have a sliding window or no rotation: each family's rule, as a function of a config.

`transformers` 5 saves the outcome as `layer_types`. Older checkpoints hold only the rule's keys.
"""

from typing import Literal

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.config import Config, Size

FULL, SLIDING = "full_attention", "sliding_attention"
Windows = list[int | None]


def no_windows(config: Config, depth: int) -> Windows:
    return [None] * depth


def one_window(config: Config, depth: int) -> Windows:
    return [config.get("sliding_window", Size | None)] * depth


def mistral_windows(config: Config, depth: int) -> Windows:
    return _windows(config, [config.get("sliding_window") is not None] * depth)


def qwen_windows(config: Config, depth: int) -> Windows:
    if not _uses_window(config):
        config = config._replace(values={**config.values, "sliding_window": None})
    first = config.get("max_window_layers", int, 28) if _uses_window(config) else depth
    return _windows(config, [block >= first for block in range(depth)])


def gemma2_windows(config: Config, depth: int) -> Windows:
    return _windows(config, _all_but_every(2, depth))


def gemma3_windows(config: Config, depth: int) -> Windows:
    return _windows(config, _all_but_every(config.get("sliding_window_pattern", Size, 6), depth))


def smollm3_windows(config: Config, depth: int) -> Windows:
    used = _uses_window(config)
    return _windows(config, [used and not turns for turns in smollm3_rotations(config, depth)])


def all_rotate(config: Config, depth: int) -> list[bool]:
    return [True] * depth


def smollm3_rotations(config: Config, depth: int) -> list[bool]:
    """Despite its name, `no_rope_layers` holds 1 for a block that rotates."""
    listed = config.get("no_rope_layers", list[int | bool] | None)
    if listed is None:
        return _all_but_every(config.get("no_rope_layer_interval", Size, 4), depth)
    if len(listed) < depth:
        raise InputError(f"{config.source}: no_rope_layers has fewer than {depth} entries")
    return [bool(entry) for entry in listed[:depth]]


def _all_but_every(period: int, depth: int) -> list[bool]:
    return [(block + 1) % period != 0 for block in range(depth)]


def _uses_window(config: Config) -> bool:
    return (
        config.get("use_sliding_window", bool, False) and config.get("sliding_window") is not None
    )


def _windows(config: Config, slides: list[bool]) -> Windows:
    """Each block's window, by `layer_types` or else by the family's rule."""
    names = Literal["full_attention", "sliding_attention"]
    if listed := config.sequence("layer_types", names, len(slides)):
        slides = [name == SLIDING for name in listed]
    if any(slides) and config.get("sliding_window") is None:
        raise InputError(f"{config.source}: some blocks slide, but no sliding_window is in use")
    return [config.get("sliding_window", Size) if slide else None for slide in slides]
