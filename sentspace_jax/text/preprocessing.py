"""What is done to text before a model's tokenizer sees it."""

import dataclasses
import functools
from typing import Any

from sentspace_jax.errors import InputError


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """Stored with a model, so that encoding treats text as training did."""

    lowercase: bool = False
    moses: bool = False

    def __call__(self, text: str) -> str:
        if self.moses:  # first, because it tells abbreviations by their case
            text = _moses().tokenize(text, escape=False, return_str=True)
        return text.lower() if self.lowercase else text

    @classmethod
    def from_config(cls, config: object, source: object) -> "Preprocessing":
        """Refuses a step it does not know, since skipping one would score the wrong text."""
        if not isinstance(config, dict):
            raise InputError(f"{source}: preprocessing must be a JSON object")
        known = {field.name for field in dataclasses.fields(cls)}
        for step, value in config.items():
            if step not in known or not isinstance(value, bool):
                raise InputError(f"{source}: unknown preprocessing {step}: {value!r}")
        return cls(**config)


@functools.cache
def _moses() -> Any:
    import sacremoses  # slow to import

    return sacremoses.MosesTokenizer("en")
