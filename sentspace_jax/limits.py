"""Defaults and bounds that the library, its files and the command share."""

DEFAULT_MAX_TOKENS = 256
DEFAULT_MAX_SCORED_TOKENS = 2048

MAX_TOKENS = 16_384
MAX_BEAM = 256
MAX_DIM = 1 << 20
MAX_STEPS = 100_000_000
