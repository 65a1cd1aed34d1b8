"""The few facts about a transformer that decide whether another tool's vector suits it."""

from typing import NamedTuple

from sentspace_jax.base import LanguageModel
from sentspace_jax.models.configs import kind_of
from sentspace_jax.models.gguf.header import find_gguf, read_header
from sentspace_jax.models.gguf.settings import read_architecture
from sentspace_jax.models.sources import CONFIG, find_source
from sentspace_jax.models.transformer.files import read_config
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.records import parse_json


class Outline(NamedTuple):
    """A transformer's family and sizes.

    Attributes:
        name: The model's name, as `LanguageModel.name` has it.
        model_type: The family, as Hugging Face names it, or None if it is not known.
        depth: The number of blocks.
        width: The size of the residual stream.
        positions: The length of the context.
    """

    name: str
    model_type: str | None
    depth: int
    width: int
    positions: int


def read_outline(model: PathLike | LanguageModel, fingerprint: str | None = None) -> Outline | None:
    """Returns the outline of a transformer without reading its weights, or None for another model.

    Args:
        model: A model, as `load_model` takes it.
        fingerprint: Any fingerprint that the vectors record, as for `find_source`.
    """
    gguf_file = find_gguf(model.name if isinstance(model, LanguageModel) else model)
    if gguf_file is not None:
        header = read_header(gguf_file)
        name = header.name
        model_type: str | None = header.family.model_type
        sizes = read_architecture(header)
    elif isinstance(model, LanguageModel):
        if not isinstance(model.network, Transformer):
            return None
        name = model.name
        content = model.read_file(CONFIG) if model.read_file else None
        model_type = parse_json(content, CONFIG).get("model_type") if content else None
        sizes = model.network.architecture
    else:
        source = find_source(model, fingerprint)
        if not (source.revision or kind_of(source.folder) == "transformer"):
            return None
        name = source.name
        config, _, sizes = read_config(source)
        model_type = config.get("model_type")
    return Outline(name, model_type, sizes.depth, sizes.width, sizes.positions)
