"""The token ids that version 0.1.0 kept in a run's state, which show what text it trained on.

A run knows its text by the bytes of its files and by the flags that they are read with. Today's
reader may take other sentences from the same file, or need a flag to take the same ones.
"""

from pathlib import Path

import numpy as np

from sentspace_jax.training.data import Corpus

FILES = "train.tokens", "train.offsets", "dev.tokens", "dev.offsets"


def has_stored_text(state: Path) -> bool:
    """Whether the state folder holds those files."""
    return all((state / name).is_file() and (state / name).stat().st_size for name in FILES)


def is_stored(state: Path, part: str, corpus: Corpus) -> bool:
    """Whether the stored `part`, "train" or "dev", has exactly the tokens of the corpus."""
    return all(
        np.array_equal(np.memmap(state / f"{part}.{kind}", np.uint8, "r"), array.view(np.uint8))
        for kind, array in (("tokens", corpus.tokens), ("offsets", corpus.offsets))
    )


def has_other_size(state: Path, corpus: Corpus) -> bool:
    """Whether the stored training text is whole, and has more or fewer tokens than the corpus.

    The ids are not compared, since they have no checksum and may have been damaged.
    """
    offsets = np.memmap(state / "train.offsets", np.uint8, "r")
    last_offset = int.from_bytes(offsets[-8:].tobytes(), "little")
    token_bytes = (state / "train.tokens").stat().st_size
    is_whole = last_offset * corpus.tokens.itemsize == token_bytes
    return is_whole and (token_bytes, len(offsets)) != (corpus.tokens.nbytes, corpus.offsets.nbytes)
