"""What is done to text before a model's tokenizer sees it."""

import dataclasses
import functools
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.storage.records import validated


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
        steps = validated(config, dict[str, Any], f"{source}: preprocessing")
        if unknown := sorted(steps.keys() - vars(cls())):
            raise InputError(f"{source}: unknown preprocessing {', '.join(unknown)}")
        return validated(steps, cls, f"{source}: preprocessing")


@functools.cache
def _moses() -> Any:
    import sacremoses  # slow to import

    return sacremoses.MosesTokenizer("en")
