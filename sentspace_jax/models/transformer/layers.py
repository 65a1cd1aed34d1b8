"""Each family's rule for which blocks have a sliding window, and which have rotary positions.

A rule takes a config and the number of blocks, and returns an entry for each block. Version 5 of
`transformers` saves the windows' outcome in the config as `layer_types`, which then takes
precedence. Older checkpoints hold only the keys that the rule reads.
"""

from typing import Literal

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.config import Config, Size

FULL = "full_attention"
SLIDING = "sliding_attention"
Windows = list[int | None]
"""The size of each block's window, or None for a block that sees all earlier positions."""


def no_windows(config: Config, depth: int) -> Windows:
    """Gives no block a window."""
    return [None] * depth


def one_window(config: Config, depth: int) -> Windows:
    """Gives every block the config's `sliding_window`, and ignores `layer_types`."""
    return [config.get("sliding_window", Size | None)] * depth


def mistral_windows(config: Config, depth: int) -> Windows:
    """Gives every block a window if the config has a `sliding_window`."""
    return _windows(config, [config.get("sliding_window") is not None] * depth)


def qwen_windows(config: Config, depth: int) -> Windows:
    """Gives a window to the blocks from `max_window_layers` on, under `use_sliding_window`."""
    if not _uses_window(config):
        config = config._replace(values={**config.values, "sliding_window": None})
    first = config.get("max_window_layers", int, 28) if _uses_window(config) else depth
    return _windows(config, [block >= first for block in range(depth)])


def gemma2_windows(config: Config, depth: int) -> Windows:
    """Gives a window to every other block, beginning with the first."""
    return _windows(config, _all_but_every(2, depth))


def gemma3_windows(config: Config, depth: int) -> Windows:
    """Gives a window to all blocks but the last in each run of `sliding_window_pattern`."""
    return _windows(config, _all_but_every(config.get("sliding_window_pattern", Size, 6), depth))


def olmo3_windows(config: Config, depth: int) -> Windows:
    """Gives a window to all blocks but every fourth."""
    return _windows(config, _all_but_every(4, depth))


def smollm3_windows(config: Config, depth: int) -> Windows:
    """Gives a window to the blocks that do not rotate, under `use_sliding_window`."""
    used = _uses_window(config)
    return _windows(config, [used and not turns for turns in smollm3_rotations(config, depth)])


def all_rotate(config: Config, depth: int) -> list[bool]:
    """Gives every block rotary positions."""
    return [True] * depth


def smollm3_rotations(config: Config, depth: int) -> list[bool]:
    """Tells which blocks rotate. Despite its name, `no_rope_layers` holds 1 for those that do."""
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
    """Returns each block's window. The config's `layer_types` overrides the rule's `slides`."""
    names = Literal["full_attention", "sliding_attention"]
    listed = config.sequence("layer_types", names, len(slides))
    if listed:
        slides = [name == SLIDING for name in listed]
    if any(slides) and config.get("sliding_window") is None:
        raise InputError(f"{config.source}: some blocks slide, but no sliding_window is in use")
    return [config.get("sliding_window", Size) if slide else None for slide in slides]
