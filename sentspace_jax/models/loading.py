"""Loads a model of any kind, chooses its site, and places its weights on the devices."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

import jax
from jax.sharding import Mesh

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.jax_utils.devices import chosen_devices, weight_mesh
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.models.configs import kind_of
from sentspace_jax.models.folder import read_model
from sentspace_jax.models.gguf.header import find_gguf
from sentspace_jax.models.gguf.loading import read_gguf_model
from sentspace_jax.models.sources import find_source
from sentspace_jax.models.transformer.checkpoint import read_transformer
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.models.transformer.weights import held_in, sharded_shapes
from sentspace_jax.process.activity import activity
from sentspace_jax.storage.files import PathLike


@activity("loading")
def load_model(
    model: PathLike | LanguageModel = DEFAULT_MODEL,
    *,
    site: str | int | None = None,
    shard_over: Mesh | None = None,
    plan: Mapping[str, Any] | None = None,
    fingerprint: str | None = None,
) -> LanguageModel:
    """Loads a language model, or adapts one that is already loaded.

    Args:
        model: The name of a bundled model, a folder or a GGUF file, or a Hugging Face id as
            OWNER/NAME[@REVISION]. They are tried in that order, so write `./wiki-small` for a
            folder of that name. A `LanguageModel` is taken as it is, and the other arguments are
            applied to it.
        site: Where a transformer takes the offset, such as "block:6". None keeps the site of a
            loaded model, and otherwise gives the default site.
        shard_over: A mesh with one axis, over whose devices the weights are split.
        plan: Settings of a `Plan`. Loading reads those that decide where and how the weights are
            held: `devices`, `shard_weights`, `weight_dtype`, `memory` and `platform`.
        fingerprint: The fingerprint that stored vectors record, if the model is loaded for them.
            See `find_source`.

    Returns:
        The network with its tokenizer.

    Raises:
        InputError: If the model cannot be found or read, does not fit in memory, or does not
            support the site, the sharding or the type of weights.
    """
    plan = plan or {}
    if shard_over is None and plan.get("shard_weights"):
        shard_over = weight_mesh(chosen_devices(plan))
    gguf_file = find_gguf(model)
    if gguf_file is not None:
        return read_gguf_model(gguf_file, site, shard_over, plan)
    if not isinstance(model, LanguageModel):
        source = find_source(model, fingerprint)
        if source.revision or kind_of(source.folder) == "transformer":
            return read_transformer(source, site, shard_over, plan)
        model = read_model(source.folder, source.name)
    if site is not None and site != model.site:
        model = _at_site(model, site)
    if "weight_dtype" in plan:
        model = _held_in(plan["weight_dtype"], model)
    return model if shard_over is None else _sharded(model, shard_over)


def at_middle_block(model: LanguageModel) -> LanguageModel:
    """Returns a transformer with its offset added before the middle block, and any other as it is.

    The default site is chosen for speed. Studies of the vectors themselves use the middle block, as
    published work does, so that their figures can be compared.
    """
    return _at_site(model, "block") if capabilities_of(model.network).can_change_site else model


def _at_site(model: LanguageModel, site: str | int) -> LanguageModel:
    """Returns the model with its offset added at another site."""
    if not capabilities_of(model.network).can_change_site:
        raise InputError(f"only a transformer has sites, and {model.name} is not one")
    network = cast(Any, model.network).at_site(site)
    # A network may spell its site more fully than the user did, as "block:6" for 6.
    spelling = capabilities_of(network).site
    return dataclasses.replace(
        model, network=network, site=str(site) if spelling is None else spelling
    )


def _held_in(dtype: str, model: LanguageModel) -> LanguageModel:
    """Returns the model with its matrices held in `dtype`."""
    if dtype == capabilities_of(model.network).weight_dtype:
        return model
    if not isinstance(model.network, Transformer):
        raise InputError(f"only a transformer's weights can be {dtype}, not those of {model.name}")
    return dataclasses.replace(model, network=held_in(dtype, model.network, model.name))


def _sharded(model: LanguageModel, mesh: Mesh) -> LanguageModel:
    """Returns the model with its weights split over the devices of `mesh`."""
    if not capabilities_of(model.network).can_shard:
        raise InputError(f"only a transformer's weights can be sharded, not those of {model.name}")
    shardings = jax.tree.map(lambda leaf: leaf.sharding, sharded_shapes(model.network, mesh))
    return dataclasses.replace(model, network=jax.device_put(model.network, shardings))
