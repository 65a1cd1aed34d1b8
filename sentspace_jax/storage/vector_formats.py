"""Tells the format of a file of vectors by its first bytes, and without importing NumPy."""

import enum
import re
from pathlib import Path


class Format(enum.StrEnum):
    """A format in which vectors are saved. Its value is what messages call such a file."""

    VECTOR_FILE = "vector file"
    CONTROL_VECTOR = "control vector"
    SAFETENSORS = "safetensors export"
    ARRAY = "array"
    PICKLE = "pickle"


# A zip archive is known by the name of its first member, as an Excel workbook is an archive too.
_ARCHIVE = rb"PK\x03\x04.{26}[ -~]*?"
_SIGNATURES = {
    Format.VECTOR_FILE: _ARCHIVE + rb"\.npy",
    # A text may begin with the letters GGUF, but not with the zero bytes of the version after them.
    Format.CONTROL_VECTOR: rb"GGUF.\0\0",
    Format.SAFETENSORS: rb".{4}\0\0\0\0\{",
    Format.ARRAY: rb"\x93NUMPY",
    Format.PICKLE: rb"\x80[\x02-\x05]|PK\x03\x04.{26}[^\0/]*/data\.pkl",
}
# A file that was cut short within its signature is still known by its name, and so is a pickle of
# the oldest kinds, which have none. The name .pt says nothing, as Portuguese corpora have it too.
_SUFFIXES = {
    ".npz": Format.VECTOR_FILE,
    ".gguf": Format.CONTROL_VECTOR,
    ".safetensors": Format.SAFETENSORS,
    ".npy": Format.ARRAY,
    **dict.fromkeys([".pkl", ".pickle"], Format.PICKLE),
}


def format_of(path: Path) -> Format | None:
    """Returns the format that a file's content shows, or else the one that its name promises.

    The result is None for any other file, such as a text, and for one that cannot be opened.
    """
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return None
    for format, signature in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return format
    return _SUFFIXES.get(path.suffix.lower())
