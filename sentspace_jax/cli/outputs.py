"""Refusing an output before any work is spent on it."""

from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import MODEL_FILES, PathLike, check_writable, is_open_as
from sentspace_jax.text.reading.source import STANDARD_INPUT, TextFile


def check_output(output: str | None, *inputs: PathLike | None, flag: str = "--output") -> None:
    """Refuses, before any work, an output that is unwritable or would replace an input.

    An input is a file, standard input or a model folder.
    """
    if output is None:
        return
    if output == STANDARD_INPUT:
        raise InputError(f"{flag} takes a file name, not -")
    check_writable(output)
    if not Path(output).is_file():
        return
    for source in filter(None, inputs):
        paths = [Path(source), *(Path(source) / name for name in MODEL_FILES)]
        if any(path.is_file() and path.samefile(output) for path in paths) or (
            TextFile.of(source).is_standard_input and is_open_as(output, 0)
        ):
            raise InputError(f"{flag} {output} would overwrite the input")
