"""The defaults and upper bounds that the library, its file formats and the command share.

A value above a bound is refused with a message, instead of exhausting the memory or the time.
"""

DEFAULT_MODEL = "wiki-small"
"""The model that is loaded if none is named. It is bundled with the package."""

DEFAULT_MAX_TOKENS = 256
"""The default length cap, in tokens, for fitting and decoding a text."""

DEFAULT_MAX_SCORED_TOKENS = 2048
"""The default length cap, in tokens, for a text that is only scored or inspected."""

DEFAULT_TRANSLATION_BEAM = 5
"""The default beam width with which an encoder-decoder translates."""

MAX_TOKENS = 16_384
"""The highest length cap that can be asked for, and the most tokens in a stored prompt."""

MAX_LEARNING_STEPS = 100_000
"""The most steps that `learn` can be asked for."""

MAX_BEAM = 256
"""The widest beam search."""

MAX_DIM = 1 << 20
"""The largest size of a vector z."""

MAX_HISTORY = 1 << 20
"""The most evaluations whose loss and margin `fit` can be asked to record."""

MAX_POINTS = 10_000
"""The most points that an interpolation decodes."""

MAX_SAMPLES = 1_000_000
"""The largest number of `samples` that `generate` can be asked for."""

MAX_STEPS = 100_000_000
"""The most steps, and the most evaluations, that a recipe can allow one fit."""
