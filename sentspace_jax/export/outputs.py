"""Which paths an export may write. Its formats are those of weights, which a slip would destroy."""

from pathlib import Path

from sentspace_jax.errors import InputError
from sentspace_jax.models.sources import CONFIG
from sentspace_jax.storage.files import MODEL_FILES, check_writable
from sentspace_jax.storage.tensors import open_tensors

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
MARK = {"exported_by": "sentspace"}  # in a safetensors file's metadata
_MODEL_SUFFIXES = (".json", ".jinja", ".txt", ".model", ".bin")


def check_file(path: Path) -> None:
    """Refuses a file that cannot be written, or that is part of a model."""
    check_writable(path)
    if any(map(_is_in_model_folder, [path, path.resolve()])) or _holds_weights(path):
        raise InputError(f"{path} is a model's file or holds weights; choose another output")


def check_adapter_folder(path: Path) -> None:
    """Refuses a folder that cannot be written, is a model's, or holds someone else's adapter."""
    if not path.exists():
        return check_writable(path)
    if not path.is_dir():
        raise InputError(f"cannot write {path}: an adapter is a folder, and this is a file")
    # transformers applies an adapter that it finds beside a model's weights.
    if (path / CONFIG).exists():
        raise InputError(f"{path} is a model's folder; give the adapter one of its own")
    files = [path / ADAPTER_CONFIG, path / ADAPTER_WEIGHTS]
    if any(file.exists() for file in files) and not _is_export(path / ADAPTER_WEIGHTS):
        raise InputError(f"{path} holds an adapter that is no export; choose another folder")
    return check_writable(path / ADAPTER_CONFIG)


def _is_in_model_folder(path: Path) -> bool:
    # A new model.safetensors would hide a model's shards.
    named = path.name in MODEL_FILES or (path.is_file() and path.suffix in _MODEL_SUFFIXES)
    return named and (path.parent / CONFIG).is_file()


def _holds_weights(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(128)
    if start.startswith(b"GGUF"):
        return b"controlvector" not in start  # the architecture is the first key
    return start[8:10] == b'{"' and not _is_export(path)  # a safetensors header follows its length


def _is_export(path: Path) -> bool:
    try:
        with open_tensors(path) as file:
            return MARK.items() <= (file.metadata() or {}).items()
    except (InputError, OSError):
        return False
