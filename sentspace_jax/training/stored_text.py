"""Compares a corpus with the token ids that version 0.1.0 stored in a run's `training` folder.

A run recognises its text by the bytes of its files and by the flags with which they are read.
That is not enough for a run that version 0.1.0 began: the reader may now take other sentences from
the same file, or need a flag to take the same ones. The stored ids show what the run trained on.
"""

from pathlib import Path

import numpy as np

from sentspace_jax.training.data import Corpus

FILES = "train.tokens", "train.offsets", "dev.tokens", "dev.offsets"


def has_stored_text(state: Path) -> bool:
    """Returns whether the folder `state` holds the token files of version 0.1.0."""
    return all((state / name).is_file() and (state / name).stat().st_size for name in FILES)


def is_stored(state: Path, part: str, corpus: Corpus) -> bool:
    """Returns whether the stored `part`, "train" or "dev", has exactly the tokens of `corpus`."""
    return all(
        np.array_equal(np.memmap(state / f"{part}.{kind}", np.uint8, "r"), array.view(np.uint8))
        for kind, array in (("tokens", corpus.tokens), ("offsets", corpus.offsets))
    )


def has_other_size(state: Path, corpus: Corpus) -> bool:
    """Returns whether the stored training text is complete, and differs in size from `corpus`.

    The ids are not compared, since they have no checksum and may have been damaged.
    """
    offsets = np.memmap(state / "train.offsets", np.uint8, "r")
    last_offset = int.from_bytes(offsets[-8:].tobytes(), "little")
    token_bytes = (state / "train.tokens").stat().st_size
    is_whole = last_offset * corpus.tokens.itemsize == token_bytes
    return is_whole and (token_bytes, len(offsets)) != (corpus.tokens.nbytes, corpus.offsets.nbytes)
