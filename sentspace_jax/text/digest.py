"""Naming the text of a job, so that it resumes only on the same."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading import TextFile
from sentspace_jax.text.reading.content import open_content


def digest_files(sources: Sequence[PathLike]) -> str:
    """Identifies the files and how they are read, and refuses those that cannot be read twice."""
    digest = hashlib.sha256()
    for file in map(TextFile.of, sources):
        if file.is_standard_input or Path(file).is_fifo():
            raise InputError("this text is read twice, so it must be files rather than a pipe")
        with open_content(file, held=False) as content, Path(file).open("rb") as stream:
            if not content.head.strip():
                raise InputError(f"{file} is empty: it holds no sentence")
            digest.update(hashlib.file_digest(stream, "sha256").digest())
        if file.options:
            digest.update(json.dumps(file.options, default=int).encode())
    return f"sha256:{digest.hexdigest()[:16]}"
