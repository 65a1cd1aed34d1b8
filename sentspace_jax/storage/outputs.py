"""The rule for what a command or a function may write, which every output follows.

- An output that exists is refused before the work starts, unless the caller asks to overwrite it,
  or it is the work of the very same resumable job. An empty folder and a device need no flag.
- An input or a model is never replaced.
- A file holds what its name says, so a name that promises another format is refused.
"""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import (
    PathLike,
    check_writable,
    expand_home,
    is_open_as,
    is_stream,
)

# The suffixes that each kind of output may have.
VECTOR_SUFFIXES = (".npz",)
ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
PAGE_SUFFIXES = (".html", ".htm")
FIGURE_SUFFIXES = (".png", ".svg", ".pdf")
# A folder's name may hold dots, as in "llama-3.2.adapter" or "wiki.en", but these promise a file.
_FILE_SUFFIXES = (
    *(*VECTOR_SUFFIXES, *ROW_SUFFIXES, *PAGE_SUFFIXES, *FIGURE_SUFFIXES),
    *(".gguf", ".safetensors", ".npy", ".bin", ".pt", ".pth", ".pkl", ".h5", ".onnx"),
    *(".txt", ".xlsx", ".parquet", ".zip", ".tar", ".gz", ".xz"),
)

EXPORT_MARK = {"exported_by": "sentspace"}
"""The metadata that marks a safetensors file as an export, and not as a model's weights."""

OVERWRITE_ADVICE = "choose another output, or give --overwrite (overwrite=True)"

_STANDARD_INPUT = "-"
# The end of "rate-0.5" names no format, while ".h5" and ".7z" do.
_NAMES_A_FORMAT = re.compile(r"\.\d?[a-z][a-z0-9]*")
_WEIGHT_PATTERNS = ("*.safetensors", "*.bin", "*.gguf")
_MODEL_FILE_NAME = re.compile(
    r"(\w+_)?config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?"
    r"|adapter_model\.safetensors|tokenizer\.(json|model)|chat_template\.\w+"
    r"|(special_tokens_map|added_tokens|vocab)\.json"
)


def check_file_output(
    output: PathLike,
    suffixes: Sequence[str],
    *,
    overwrite: bool = False,
    inputs: Iterable[PathLike | None] = (),
) -> Path:
    """Refuses a file that must not or cannot be written, so that no work is spent on it.

    Args:
        output: The name that the user gave.
        suffixes: The suffixes that suit what will be written. A name without a suffix suits
            anything.
        overwrite: Whether an existing file of that name may be replaced.
        inputs: The files that the work reads, with "-" for standard input. None is ignored.

    Returns:
        The path to write, with a leading ~ expanded.
    """
    path = _as_path(output)
    if os.fspath(output).endswith("/"):
        raise InputError(f"cannot write {output}: this output is a file, and that names a folder")
    for source in inputs:
        if source is not None and _is_same_file(source, path):
            raise InputError(f"the output {output} would overwrite the input; choose another")
    if not is_stream(path) and _is_part_of_a_model(path):
        raise InputError(f"{output} is a model's file or holds weights; choose another output")
    check_writable(path)
    suffix = path.suffix.lower()
    if _NAMES_A_FORMAT.fullmatch(suffix) and suffix not in suffixes:
        raise InputError(
            f"cannot write {output}: this output is no {suffix} file; "
            f"end its name in {' or '.join(suffixes)}"
        )
    if path.exists() and not is_stream(path) and not overwrite:
        raise InputError(f"{output} already exists; {OVERWRITE_ADVICE}")
    return path


def check_still_free(path: Path, overwrite: bool) -> None:
    """Refuses to write a checked output if another program has taken its name in the meantime."""
    if path.exists() and not is_stream(path) and not overwrite:
        raise InputError(f"{path} appeared while this job ran; {OVERWRITE_ADVICE}")


def check_folder_output(
    output: PathLike,
    writes: Iterable[str],
    *,
    overwrite: bool = False,
    is_same_job: bool = False,
    inputs: Iterable[PathLike | None] = (),
    differences: str = "",
) -> Path:
    """Refuses a folder that must not be written in, so that no work is spent on it.

    Overwriting a folder replaces only the entries that the work writes. Other files stay.

    Args:
        output: The name that the user gave. The folder and its parents need not exist.
        writes: The names of the files and folders that the work writes in the folder.
        overwrite: Whether the folder may already hold files.
        is_same_job: Whether the folder holds the work of this very job, which may then resume.
        inputs: The files and folders that the work reads. None is ignored.
        differences: How the job in the folder differs from this job, for the message of a refusal.

    Returns:
        The folder's path, with a leading ~ expanded.
    """
    folder = _as_path(output)
    if not folder.exists():
        if folder.suffix.lower() in _FILE_SUFFIXES:
            raise InputError(
                f"cannot write {output}: this output is a folder, and no {folder.suffix} file; "
                "give a folder's name"
            )
        return folder
    if not folder.is_dir():
        raise InputError(f"cannot write {output}: this output is a folder, and that is a file")
    written = [(folder / name).resolve() for name in writes]
    for source in inputs:
        if source is None:
            continue
        read = expand_home(source).resolve()
        is_written = any(read.is_relative_to(path) or _is_same_file(read, path) for path in written)
        if is_written or read == folder.resolve():
            raise InputError(f"the output {output} would overwrite the input {os.fspath(source)}")
    if is_same_job:
        return folder
    because = f" ({differences})" if differences else ""
    if holds_model(folder):
        raise InputError(
            f"{output} holds a model, which is never replaced{because}; choose another output"
        )
    # A job that was refused or killed before it saved anything leaves only its lock.
    is_empty = all(entry.name == "lock" for entry in folder.iterdir())
    if not is_empty and not overwrite:
        holds = f"holds another job{because}" if differences else "is not empty"
        raise InputError(f"{output} already exists and {holds}; {OVERWRITE_ADVICE}")
    return folder


def holds_model(folder: Path) -> bool:
    """Tests whether the folder has a model's config.json and weights."""
    has_weights = any(any(folder.glob(pattern)) for pattern in _WEIGHT_PATTERNS)
    return has_weights and (folder / "config.json").is_file()


def is_export(path: Path) -> bool:
    """Tests whether the path names a safetensors file that `export_vectors` wrote."""
    # Imported here because it loads NumPy, which would slow down `--help`.
    from sentspace_jax.storage.tensors import open_tensors

    try:
        with open_tensors(path) as file:
            return EXPORT_MARK.items() <= (file.metadata() or {}).items()
    except (InputError, OSError):
        return False


def _as_path(output: PathLike) -> Path:
    if not isinstance(output, str | os.PathLike) or os.fspath(output) in ("", _STANDARD_INPUT):
        raise InputError(f"an output takes the name of a file or a folder, not {output!r:.60}")
    return expand_home(output)


def _is_same_file(source: PathLike, path: Path) -> bool:
    if not path.is_file():
        return False
    if os.fspath(source) == _STANDARD_INPUT:
        return is_open_as(path, 0) or _is_piped_in(path)
    read = expand_home(source)
    return read.is_file() and read.samefile(path)


def _is_piped_in(path: Path) -> bool:
    """Tests whether standard input begins as this file does, as it would after `cat FILE |`."""
    peek = getattr(getattr(sys.stdin, "buffer", None), "peek", None)
    start = peek() if peek else b""
    with path.open("rb") as file:
        return bool(start) and file.read(len(start)) == start


def _is_part_of_a_model(path: Path) -> bool:
    # A new file counts too: a model.safetensors would hide a model's shards.
    for name in (path, path.resolve()):
        if _MODEL_FILE_NAME.fullmatch(name.name) and (name.parent / "config.json").is_file():
            return True
    return path.is_file() and _holds_weights(path)


def _holds_weights(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(128)
    if start.startswith(b"GGUF"):
        return b"controlvector" not in start  # the architecture is the first key
    # A safetensors file begins with the length of its JSON header, in eight bytes.
    return start[4:10] == b'\0\0\0\0{"' and not is_export(path)
