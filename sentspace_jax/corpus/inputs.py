"""The text files that `prepare` and the trainers are given."""

import dataclasses
import os
from collections.abc import Sequence

from sentspace_jax.storage.files import PathLike, as_paths, expand_home
from sentspace_jax.text.reading import TextFile


def text_file(file: PathLike) -> TextFile:
    """The file with any reading options that it has, and with a leading ~ expanded."""
    source = TextFile.of(file)
    if not os.fspath(source).startswith("~"):
        return source
    return dataclasses.replace(source, path=expand_home(source))


def text_files(files: PathLike | Sequence[PathLike]) -> list[TextFile]:
    """`text_file` for one path, or for each of several."""
    return [text_file(file) for file in as_paths(files)]
