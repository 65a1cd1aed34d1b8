"""Finding a model by name."""

import os
from pathlib import Path

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.files import PathLike
from sentspace_jax.models.folder import read_model

DEFAULT_MODEL = "wiki-small"
_BUNDLED = {DEFAULT_MODEL: Path(__file__).parent.parent / "assets" / DEFAULT_MODEL}


def load_model(model: PathLike = DEFAULT_MODEL) -> LanguageModel:
    """Loads a bundled model or a model folder. Write `./wiki-small` for a folder of that name."""
    if isinstance(model, str) and model in _BUNDLED:
        return read_model(_BUNDLED[model], model)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a name or a folder, not {model!r}")
    folder = Path(model).expanduser()
    if not folder.is_dir():
        raise InputError(
            f"model {os.fspath(model)} is neither a folder nor a bundled model "
            f"({', '.join(_BUNDLED)})"
        )
    return read_model(folder, str(folder.resolve()))
