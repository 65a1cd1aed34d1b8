"""Defaults and bounds that the library, its files and the command share."""

import os

DEFAULT_MODEL = "wiki-small"
DEFAULT_MAX_TOKENS = 256
DEFAULT_MAX_SCORED_TOKENS = 2048
DEFAULT_TRANSLATION_BEAM = 5

MAX_TOKENS = 16_384
MAX_BEAM = 256
MAX_DIM = 1 << 20
MAX_POINTS = 10_000
MAX_SAMPLES = 1_000_000
MAX_STEPS = 100_000_000


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
