"""Hashes a job's text files, so that the job resumes only on the same text."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading import TextFile
from sentspace_jax.text.reading.content import open_content
from sentspace_jax.text.reading.saved_datasets import files_of


def digest_files(sources: Sequence[PathLike]) -> str:
    """Returns a hash of the files' bytes and of the options with which they are read.

    Raises:
        InputError: If a file is empty, or is a pipe, which the job could not read a second time.
    """
    digest = hashlib.sha256()
    for file in map(TextFile.of, sources):
        if file.is_standard_input or Path(file).is_fifo():
            raise InputError("this text is read twice, so it must be files rather than a pipe")
        for part in files_of(file):
            with open_content(part, held=False) as content, Path(part).open("rb") as stream:
                if not content.head.strip():
                    raise InputError(f"{part} is empty: it holds no sentence")
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        if file.options:
            digest.update(json.dumps(file.options, default=int).encode())
    return f"sha256:{digest.hexdigest()[:16]}"
