"""Checked reading of a Hugging Face config.json."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from sentspace_jax.errors import InputError, check_choice, check_integer

_MOST = 1 << 24


@dataclasses.dataclass(frozen=True)
class Config:
    """Each getter names the key that it refuses. A null counts as absent."""

    values: Mapping[str, Any]
    source: str  # what messages call the model

    def get(self, key: str, default: Any = None) -> Any:
        """Any value."""
        return default if self.values.get(key) is None else self.values[key]

    def size(self, key: str, default: int | None = None, most: int = _MOST) -> int:
        """A whole number from 1 up."""
        value = self.get(key, default)
        check_integer(f"{self.source}: {key}", value, 1, most)
        return value

    def number(self, key: str, default: float | None = None) -> float:
        """A positive number."""
        value = self.get(key, default)
        if not (isinstance(value, int | float) and 0 < value < 1e300):
            raise InputError(f"{self.source}: {key} must be a positive number, not {value!r}")
        return float(value)

    def flag(self, key: str, default: bool) -> bool:
        """True or false."""
        value = self.get(key, default)
        if not isinstance(value, bool):
            raise InputError(f"{self.source}: {key} must be true or false, not {value!r}")
        return value

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        """One of the supported names."""
        value = self.get(key, default)
        check_choice(f"{self.source}: {key}", value, choices)
        return value

    def require(self, key: str, only: object) -> None:
        """Refuses a setting that would change the logits, and that we do not implement."""
        if self.get(key, only) != only:
            raise InputError(f"{self.source}: {key} = {self.values[key]!r:.80} is not supported")

    def quotient(self, name: str, dividend: int, divisor: int) -> int:
        """Refuses a number of heads, called `name`, that does not divide what it must."""
        if dividend % divisor:
            raise InputError(f"{self.source}: {name} is {divisor}, which must divide {dividend}")
        return dividend // divisor

    def token_ids(self, key: str, vocab_size: int) -> list[int]:
        """None, one or several."""
        value = self.get(key, [])
        ids = value if isinstance(value, list) else [value]
        for token in ids:
            check_integer(f"{self.source}: {key}", token, 0, vocab_size - 1)
        return ids


def rotary_frequencies(
    config: Config, head_size: int, *, base: float, share: float
) -> tuple[float, ...]:
    """The angle for each position, for each pair of a head's coordinates.

    `base` and `share` apply unless `rope_parameters`, or the older `rope_scaling`, has its own.
    """
    key = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    if not isinstance(config.get(key, {}), dict):
        raise InputError(f"{config.source}: {key} must be a JSON object")
    rope = Config(config.get(key, {}), f"{config.source}: {key}")
    kind = rope.choice("rope_type", ("default", "linear", "llama3"), rope.get("type", "default"))
    rotated = int(head_size * rope.number("partial_rotary_factor", share))
    if rotated % 2 or not 0 < rotated <= head_size:
        raise InputError(f"{config.source}: cannot rotate {rotated} of {head_size} in pairs")
    # Rounded where `transformers` rounds: late in a text, a last bit here shows in the logits.
    exponents = np.arange(0, rotated, 2, dtype=np.float32) / np.float32(rotated)
    powers = rope.number("rope_theta", base) ** exponents.astype(np.float64)
    frequencies: np.ndarray = 1 / powers.astype(np.float32)
    if kind == "linear":
        frequencies /= rope.number("factor")
    elif kind == "llama3":
        turns = rope.size("original_max_position_embeddings") * frequencies / (2 * math.pi)
        bounds = rope.number("low_freq_factor"), rope.number("high_freq_factor")
        frequencies *= np.interp(turns, bounds, (1 / rope.number("factor"), 1))
    return tuple(frequencies.tolist())
