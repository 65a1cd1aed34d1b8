"""What is done to text before a model's tokenizer sees it."""

import dataclasses
import functools
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.storage.records import validated


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """The steps that a model applies to a text before tokenizing it.

    They are stored with the model, so that encoding treats text as training did.

    Attributes:
        lowercase: Whether the text is lowercased.
        moses: Whether punctuation is split from words, as the Moses tokenizer does.
    """

    lowercase: bool = False
    moses: bool = False

    def __call__(self, text: str) -> str:
        if self.moses:  # before lowercasing, because Moses recognises abbreviations by their case
            text = _moses().tokenize(text, escape=False, return_str=True)
        return text.lower() if self.lowercase else text

    @classmethod
    def from_config(cls, config: object, source: object) -> "Preprocessing":
        """Reads the steps from a stored JSON object. `source` names its file in a refusal.

        Raises:
            InputError: If a step is unknown. Skipping it would give the model the wrong text.
        """
        steps = validated(config, dict[str, Any], f"{source}: preprocessing")
        unknown = sorted(steps.keys() - vars(cls()))
        if unknown:
            raise InputError(f"{source}: unknown preprocessing {', '.join(unknown)}")
        return validated(steps, cls, f"{source}: preprocessing")


@functools.cache
def _moses() -> Any:
    import sacremoses  # slow to import

    return sacremoses.MosesTokenizer("en")
