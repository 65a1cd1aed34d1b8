"""Names a local model in a file that people may pass on, without revealing where it is kept.

A local model is a folder or a GGUF file, and in memory it is known by its absolute path. A file
holds only the relative path from itself to the model, such as "../models/m". So that a file which
was moved still finds its model, the absolute path is also noted in the user's own state folder,
under the model's fingerprint.
"""

import contextlib
import os
from pathlib import Path

import platformdirs

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import atomic_write, expand_home
from sentspace_jax.storage.gguf_file import is_gguf
from sentspace_jax.storage.records import digest


def public_name(model: str) -> str:
    """Returns a model's name for results and exports. An absolute path keeps only its last part."""
    return Path(model).name if Path(model).is_absolute() else model


def name_to_store(model: str, fingerprint: str, beside: Path) -> str:
    """Returns the name under which a file records its model. `find_stored` is the inverse.

    Args:
        model: A `LanguageModel.name`. Only an absolute path is changed.
        fingerprint: That model's fingerprint.
        beside: The folder in which the file is written.

    Returns:
        The name itself or, for a local model, a path that begins with "./" or "../".
    """
    folder = Path(model)
    if not folder.is_absolute():
        return model
    _remember(folder, fingerprint)
    beside = beside.resolve()
    common = Path(os.path.commonpath([folder, beside]))
    home = expand_home("~").resolve()
    # A relative path that passes through the root spells out the absolute path, and a path that
    # descends into the home folder spells out the user's name.
    enters_home = folder.is_relative_to(home) and not common.is_relative_to(home)
    if common == Path(common.anchor) or enters_home:
        return f"./{folder.name}"
    relative = Path(os.path.relpath(folder, beside))
    return relative.as_posix() if relative.parts[:1] == ("..",) else f"./{relative.as_posix()}"


def find_stored(name: str, fingerprint: str, beside: Path) -> str:
    """Turns a name from `name_to_store` back into a `LanguageModel.name`.

    Args:
        name: The name that the file records.
        fingerprint: The fingerprint that the file records.
        beside: The folder that the file is in.

    Returns:
        The model's name. If it is found nowhere, this is the path at which the file expects it.
    """
    if name.partition("/")[0] not in (".", ".."):
        return name
    expected = beside.resolve() / name
    # A link to a GGUF file keeps its own name, by which the other parts of its model are found.
    expected = (
        expected.resolve() if expected.is_dir() else expected.parent.resolve() / expected.name
    )
    if _is_model(expected):
        return str(expected)
    return remembered_folder(fingerprint) or str(expected)


def remembered_folder(fingerprint: str) -> str | None:
    """Returns the latest folder noted for this fingerprint that still holds a model, if any."""
    return next(iter(_remembered_folders(fingerprint)), None)


def _remembered_folders(fingerprint: str) -> list[str]:
    """Lists the folders noted for this fingerprint that still hold a model, the latest first.

    Several are kept, because the latest may be a temporary copy, as on a node of a cluster.
    """
    try:
        folders = os.fsdecode(_note_of(fingerprint).read_bytes()).split("\0")
    except (OSError, RuntimeError):
        return []
    return [folder for folder in folders if _is_model(Path(folder))]


def _is_model(path: Path) -> bool:
    """Tells whether a path still holds a model's folder or a GGUF file."""
    with contextlib.suppress(OSError):  # the user may no longer be allowed to read it
        return (path / "config.json").is_file() or is_gguf(path)
    return False


def _remember(folder: Path, fingerprint: str) -> None:
    known = _remembered_folders(fingerprint)
    if not folder.exists() or known[:1] == [str(folder)]:
        return
    # If the note cannot be written, the only loss is that a moved file must be told its model.
    with contextlib.suppress(InputError, OSError, RuntimeError):
        note = _note_of(fingerprint)
        note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(note) as file:
            file.write(os.fsencode("\0".join(dict.fromkeys([str(folder), *known]))))


def _note_of(fingerprint: str) -> Path:
    # The fingerprint comes from an untrusted file, so only its digest is safe as a file's name.
    state = platformdirs.user_state_path("sentspace_jax").expanduser()
    return state / "models" / digest(fingerprint)
