"""Opens a GGUF model, which may be split over several files, without unpacking its weights."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.models.gguf.families import FAMILIES, GgufFamily
from sentspace_jax.models.transformer.config import Config
from sentspace_jax.storage.files import expand_home
from sentspace_jax.storage.gguf_file import GgufFile, GgufTensor, is_gguf, read_gguf

# llama-gguf-split names the parts of a model like this, and llama.cpp finds them by these names.
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
_BYTES_AT_EACH_END = 1024
# These values of `general.architecture` mark a file that holds no language model.
_OTHER_CONTENTS = {
    "controlvector": "a control vector, and not a model: give it as --vectors",
    "clip": "the image encoder of a model (an mmproj file): give the language model's own file",
}


class Header(NamedTuple):
    """All that a GGUF model's files say about it.

    Attributes:
        name: The absolute path of the file or, for a split model, of its first part.
        architecture: llama.cpp's name for the model's family.
        metadata: All of the file's metadata.
        tensors: The tensors of all parts, by name.
        parts: The content of each of the model's files.
    """

    name: str
    architecture: str
    metadata: Config
    tensors: Mapping[str, GgufTensor]
    parts: Mapping[Path, GgufFile]

    @property
    def family(self) -> GgufFamily:
        """The description of the model's architecture."""
        return FAMILIES[self.architecture]

    def key(self, name: str) -> str:
        """Returns the full key of a setting, as "llama.block_count" for "block_count"."""
        return f"{self.architecture}.{name}"


def find_gguf(model: object) -> Path | None:
    """Returns the absolute path of the GGUF file that a user named, or None for any other model.

    A file counts by its content, because Ollama and the hub's cache store models without a suffix.

    Raises:
        InputError: If the name ends in .gguf, and there is no such file.
    """
    if not isinstance(model, str | os.PathLike) or model == DEFAULT_MODEL:
        return None
    path = expand_home(model)
    if path.suffix.lower() == ".gguf" and not path.exists():
        raise InputError(f"the model {os.fspath(model)} does not exist; a GGUF file must be local")
    if is_gguf(path) or (path.suffix.lower() == ".gguf" and path.is_file()):
        # A link keeps its own name, by which the other parts of a split model are found.
        return path.parent.resolve() / path.name
    return None


def read_header(path: Path) -> Header:
    """Reads a GGUF model's metadata, and lists its tensors.

    Args:
        path: The model's file, or any part of a split model.

    Raises:
        InputError: If a file is damaged or missing, or holds no model of a supported family.
    """
    given = read_gguf(path)
    count = Config(given.metadata, str(path)).get("split.count", int, 1)
    paths = _part_paths(path, count) if count > 1 else [path]
    parts = {part: given if part == path else read_gguf(part) for part in paths}
    first = parts[paths[0]]
    return Header(
        name=str(paths[0]),
        architecture=_architecture(paths[0], first),
        metadata=Config(first.metadata, str(paths[0])),
        tensors={name: tensor for part in parts.values() for name, tensor in part.tensors.items()},
        parts=parts,
    )


def check_downloaded(header: Header) -> None:
    """Refuses a file that a downloader gave its full size, but whose end it has not yet written."""
    for path, part in header.parts.items():
        matrices = [tensor for tensor in part.tensors.values() if len(tensor.shape) > 1]
        if matrices and not matrices[-1].packed.any():
            raise InputError(
                f"{path} is truncated or damaged: it ends in zeros; download or copy it again"
            )


def quick_digest(header: Header) -> str:
    """Hashes the type and both ends of each packed tensor, which tells files apart in an instant.

    Unlike the fingerprint, it needs no unpacking, and it misses a change to a few values.
    """
    digest = hashlib.sha256()
    for name, tensor in sorted(header.tensors.items()):
        packed = tensor.packed.reshape(-1)
        digest.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        digest.update(
            packed[:_BYTES_AT_EACH_END].tobytes() + packed[-_BYTES_AT_EACH_END:].tobytes()
        )
    return digest.hexdigest()[:16]


def _part_paths(path: Path, count: int) -> list[Path]:
    """Lists all the files of a split model, given one of them."""
    named = _PART.fullmatch(path.name)
    if named is None or int(named[2]) != count:
        raise InputError(
            f"{path} is one of the {count:,} parts of a model, so they must keep their names, "
            f"such as NAME-00001-of-{count:05}.gguf"
        )
    paths = [
        path.with_name(f"{named[1]}-{number:05}-of-{count:05}.gguf")
        for number in range(1, count + 1)
    ]
    for part in paths:
        if not part.is_file():
            raise InputError(f"{path} is one of the {count:,} parts of a model; {part} is missing")
    return paths


def _architecture(path: Path, content: GgufFile) -> str:
    """Returns a file's architecture, and refuses any but a language model's that is supported."""
    metadata = Config(content.metadata, str(path))
    architecture = metadata.get("general.architecture", str | None)
    if architecture is None:
        raise InputError(f"{path} is not a model: it lacks general.architecture")
    if architecture in _OTHER_CONTENTS:
        raise InputError(f"{path} is {_OTHER_CONTENTS[architecture]}")
    if metadata.get("general.type") == "adapter":
        raise InputError(
            f"{path} is a LoRA adapter, and adapters are not applied: merge it into its base "
            "model with llama-export-lora, and give the merged file"
        )
    if architecture not in FAMILIES:
        raise InputError(
            f"{path} has the architecture {architecture!r:.60}, which is not supported; "
            f"these are: {', '.join(sorted(FAMILIES))}"
        )
    if metadata.get(f"{architecture}.expert_count"):
        raise InputError(f"{path} is a mixture of experts, which is not supported")
    return architecture
