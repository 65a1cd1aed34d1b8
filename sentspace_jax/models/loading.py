"""Finding a model by name."""

import os
from pathlib import Path

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.files import PathLike, read_json
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.models.folder import CONFIG, read_model
from sentspace_jax.models.transformer.loading import at_site, read_transformer
from sentspace_jax.models.transformer.sources import HUB_ID, Folder, Repository

_BUNDLED = {DEFAULT_MODEL: Path(__file__).parent.parent / "assets" / DEFAULT_MODEL}


def load_model(
    model: PathLike | LanguageModel = DEFAULT_MODEL, *, site: str | int | None = None
) -> LanguageModel:
    """Loads a bundled model, a folder or a Hugging Face id, as OWNER/NAME[@REVISION].

    They are tried in that order, so write `./wiki-small` for a folder of that name.
    """
    if isinstance(model, LanguageModel):
        return model if site is None else at_site(model, site)
    if isinstance(model, str) and model in _BUNDLED:
        return load_model(read_model(_BUNDLED[model], model), site=site)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a name or a folder, not {model!r}")
    folder = Path(model).expanduser()
    if folder.is_dir():
        if (folder / CONFIG).is_file() and "model_type" in read_json(folder / CONFIG):
            return read_transformer(Folder(folder), site)
        return load_model(read_model(folder, str(folder.resolve())), site=site)
    if isinstance(model, str) and not folder.exists() and (found := HUB_ID.fullmatch(model)):
        if folder.parent.is_dir() and not found[2]:  # most likely a mistyped folder
            raise InputError(f"the folder {model} does not exist; for the hub, write {model}@main")
        return read_transformer(Repository(found[1], found[2]), site)
    raise InputError(
        f"model {os.fspath(model)} is neither a folder nor a bundled model "
        f"({', '.join(_BUNDLED)}) nor a Hugging Face id (like openai-community/gpt2)"
    )
