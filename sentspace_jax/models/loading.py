"""Finding a model by name."""

import dataclasses
import os
from pathlib import Path

import jax
from jax.sharding import Mesh

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.folder import CONFIG, read_model
from sentspace_jax.models.sharding import sharded_shapes
from sentspace_jax.models.transformer.loading import read_transformer
from sentspace_jax.models.transformer.sources import HUB_ID, Folder, Repository
from sentspace_jax.runtime.limits import DEFAULT_MODEL
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.records import read_json

_BUNDLED = {DEFAULT_MODEL: Path(__file__).parent.parent / "assets" / DEFAULT_MODEL}


def load_model(
    model: PathLike | LanguageModel = DEFAULT_MODEL,
    *,
    site: str | int | None = None,
    shard_over: Mesh | None = None,
) -> LanguageModel:
    """Loads a bundled model, a folder or a Hugging Face id, as OWNER/NAME[@REVISION].

    They are tried in that order, so write `./wiki-small` for a folder of that name. With
    `shard_over`, a mesh with one axis, each device holds only its part of a transformer's weights.
    """
    if isinstance(model, LanguageModel):
        return _sharded(_at_site(model, site), shard_over)
    if isinstance(model, str) and model in _BUNDLED:
        return load_model(read_model(_BUNDLED[model], model), site=site, shard_over=shard_over)
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a name or a folder, not {model!r}")
    folder = Path(model).expanduser()
    if folder.is_dir():
        if (folder / CONFIG).is_file() and "model_type" in read_json(folder / CONFIG):
            return read_transformer(Folder(folder), site, shard_over)
        return load_model(
            read_model(folder, str(folder.resolve())), site=site, shard_over=shard_over
        )
    if isinstance(model, str) and not folder.exists() and (found := HUB_ID.fullmatch(model)):
        if folder.parent.is_dir() and not found[2]:  # most likely a mistyped folder
            raise InputError(f"the folder {model} does not exist; for the hub, write {model}@main")
        return read_transformer(Repository(found[1], found[2]), site, shard_over)
    raise InputError(
        f"model {os.fspath(model)} is neither a folder nor a bundled model "
        f"({', '.join(_BUNDLED)}) nor a Hugging Face id (like openai-community/gpt2)"
    )


def _at_site(model: LanguageModel, site: str | int | None) -> LanguageModel:
    if site is None or site == model.site:
        return model
    if not hasattr(model.network, "at_site"):
        raise InputError(f"only a transformer has sites, and {model.name} is not one")
    network = model.network.at_site(site)
    return dataclasses.replace(model, network=network, site=str(getattr(network, "site", site)))


def _sharded(model: LanguageModel, mesh: Mesh | None) -> LanguageModel:
    if mesh is None:
        return model
    if not hasattr(model.network, "partition_specs"):
        raise InputError(
            f"only a transformer's weights can be sharded, and {model.name} is not one"
        )
    shardings = jax.tree.map(lambda leaf: leaf.sharding, sharded_shapes(model.network, mesh))
    return dataclasses.replace(model, network=jax.device_put(model.network, shardings))
