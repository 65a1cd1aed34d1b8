"""Computes rotary frequencies from a config, with the scalings that lengthen a model's context."""

import math

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.models.transformer.architecture import LayerType
from sentspace_jax.models.transformer.config import Config, Positive, Size

_SCALINGS = "default", "linear", "llama3", "yarn", "longrope"
ORIGINAL = "original_max_position_embeddings"


def scaling_of(rope: Config) -> str:
    """Returns the name of the scaling that a config's rotary settings ask for."""
    return rope.get("rope_type", _SCALINGS, rope.get("type", default="default"))


def read_rotary(rope: Config, head_size: int, positions: int) -> LayerType:
    """Computes the rotary frequencies and the amplitude of one type of block.

    If r coordinates of a head rotate, pair i has the frequency f_i = base^(-2i / r). A scaling then
    changes the frequencies:

    - "linear" divides all of them by `factor` (Chen et al. 2023).
    - "llama3" divides only the low frequencies, which turn few times within the original context.
      It keeps the high frequencies, and interpolates between the two.
    - "yarn" does nearly the same, with an amplitude of 1 + ln(factor) / 10 (Peng et al. 2023).
    - "longrope" divides f_i by `short_factor[i]`, and has an amplitude (Ding et al. 2024). This
      holds only within the original context. Beyond it, `transformers` changes the frequencies of
      all positions at once, which is not implemented.

    Args:
        rope: The rotary settings of the block.
        head_size: The size of a head.
        positions: The length of the model's context.

    Returns:
        A `LayerType` without a window.

    Raises:
        InputError: If a setting is missing or not valid.
    """
    scaling = scaling_of(rope)
    rotated = int(head_size * rope.get("partial_rotary_factor", Positive, 1))
    if rotated % 2 or not 0 < rotated <= head_size:
        raise InputError(f"{rope.source}: cannot rotate {rotated} of {head_size} in pairs")
    # These steps round exactly where `transformers` does. Late in a long text, a difference in a
    # frequency's last bit would show in the logits.
    exponents = np.arange(0, rotated, 2, dtype=np.float32) / np.float32(rotated)
    powers = (rope.get("rope_theta", Positive) ** exponents.astype(np.float64)).astype(np.float32)
    frequencies: np.ndarray = 1 / powers
    original = rope.get(ORIGINAL, Size, positions)
    amplitude = 1.0
    if scaling == "linear":
        frequencies /= rope.get("factor", Positive)
    elif scaling == "llama3":
        turns = original * frequencies / (2 * math.pi)
        bounds = rope.get("low_freq_factor", Positive), rope.get("high_freq_factor", Positive)
        frequencies *= np.interp(turns, bounds, (1 / rope.get("factor", Positive), 1))
    elif scaling == "yarn":
        factor = rope.get("factor", Positive, positions / original)
        frequencies *= np.interp(
            range(len(powers)), _ramp(rope, rotated, original), (1, 1 / factor)
        )
        amplitude = rope.get("attention_factor", Positive, _yarn_amplitude(rope, factor))
    elif scaling == "longrope":
        factors = rope.sequence("short_factor", Positive, len(powers))
        if not factors:
            raise InputError(f"{rope.source} has no short_factor")
        frequencies = 1 / (np.array(factors, np.float32) * powers)
        factor = max(1, rope.get("factor", Positive, positions / original))
        usual = math.sqrt(1 + math.log(factor, max(2, original)))
        amplitude = rope.get("attention_factor", Positive, usual)
    return LayerType(tuple(frequencies.tolist()), amplitude)


def _ramp(rope: Config, rotated: int, original: int) -> tuple[float, float]:
    """Returns the range of pairs over which YaRN goes from keeping a frequency to dividing it.

    Its ends are the pairs that turn `beta_fast` and `beta_slow` times within the original context.
    """
    base = rope.get("rope_theta", Positive)
    if base <= 1:
        raise InputError(f"{rope.source}: rope_theta must be above 1 under yarn, not {base}")
    once = math.log(original / (2 * math.pi), base)  # the exponent of a pair that turns once
    low, high = (
        rotated / 2 * (once - math.log(rope.get(key, Positive, turns), base))
        for key, turns in {"beta_fast": 32, "beta_slow": 1}.items()
    )
    if rope.get("truncate", bool, True):
        low = math.floor(low)
        high = math.ceil(high)
    low = max(low, 0)
    return low, max(min(high, rotated - 1), low + 1e-3)


def _yarn_amplitude(rope: Config, factor: float) -> float:
    """Returns YaRN's amplitude for a config that does not give an `attention_factor`."""
    growth = 0.1 * math.log(max(1, factor))
    above = rope.get("mscale", float, 0)
    below = rope.get("mscale_all_dim", float, 0)
    return (1 + above * growth) / (1 + below * growth) if above and below else 1 + growth
