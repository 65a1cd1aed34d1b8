"""`export_vectors`: every check, and then one format's writer."""

import logging
from pathlib import Path

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.export import adapter, control_vector, outputs
from sentspace_jax.export.offsets import choose_rows, describe, project, site_of, warn_of_flaws
from sentspace_jax.models.sources import CONFIG, find_source
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.loading import load_for
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.records import read_json
from sentspace_jax.storage.tensors import write_tensors
from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)


def export_vectors(
    vectors: Vectors,
    output: PathLike,
    *,
    format: str,
    row: int | None = None,
    model: PathLike | LanguageModel | None = None,
) -> None:
    """Writes the offsets z' of fitted vectors for another tool: see docs/reference/export.md.

    Args:
      vectors: what `encode` returned, or `Vectors.load` read.
      output: a file, or for "peft" a folder.
      format: "gguf", "peft" or "safetensors".
      row: counted from 0. Only "safetensors" holds several, and by default all.
      model: the model, if its folder has moved or it is loaded already. Otherwise its weights are
        read only for "peft" and for projected vectors.
    """
    check_choice("format", format, ("gguf", "peft", "safetensors"))
    vectors, path = choose_rows(vectors, row), Path(output)
    if vectors.injection.get("kind") == "attention":
        raise InputError(
            f"under attention the offset depends on the model's state, which {format} cannot "
            "hold; fit at the default --dim, or use sentspace_jax.torch.steered for a transformer"
        )
    site = None if format == "safetensors" else _checked_site(vectors, format)
    (outputs.check_adapter_folder if format == "peft" else outputs.check_file)(path)
    space, offsets, metadata = None, vectors.z, describe(vectors)
    if model is not None or format == "peft" or vectors.injection.get("kind") != "identity":
        space = load_for(vectors, model)
        offsets = project(space.as_array("vectors", vectors), space.injection)
    if site is None:
        write_tensors(path, {"offsets": offsets}, **metadata, **outputs.MARK)
        use = f"its tensor offsets {list(offsets.shape)} is added at "
        use += metadata.get("site", "the model's state")
    elif space is not None and site.prefix:
        adapter.write_adapter(path, offsets[0], space.model, metadata)
        use = "load it with peft.PeftModel.from_pretrained"
    else:
        model_type = _model_type(vectors, space)
        control_vector.write_control_vector(path, offsets[0], site, model_type, metadata)
        use = "give it to llama.cpp as --control-vector"
    warn_of_flaws(vectors)
    logger.info(f"wrote {path}: {use}; {_how_to_decode(vectors, space)}")


def _checked_site(vectors: Vectors, format: str) -> Site:
    """For a format that holds one row, at some sites of a transformer."""
    if (site := site_of(vectors)) is None:
        raise InputError(
            f"{format} is for transformers, and {vectors.model} is not one; "
            "use --format safetensors"
        )
    (adapter if format == "peft" else control_vector).check_site(site)
    if len(vectors) > 1:
        raise InputError(
            f"{format} holds one vector, and there are {len(vectors):,}; "
            f"choose one with --row, from 0 to {len(vectors) - 1}"
        )
    return site


def _model_type(vectors: Vectors, space: SentenceSpace | None) -> str:
    if space is not None:
        config = space.model.find_file and space.model.find_file(CONFIG)
    else:
        try:
            name = "@".join(filter(None, [vectors.model, vectors.revision]))
            config = find_source(name).file(CONFIG)
        except InputError as error:
            raise InputError(f"{error}; if that model has moved, name it with --model") from error
    if not (config and isinstance(model_type := read_json(config).get("model_type"), str)):
        raise InputError(f"{vectors.model} is no Hugging Face model; use --format safetensors")
    return model_type


def _how_to_decode(vectors: Vectors, space: SentenceSpace | None) -> str:
    if vectors.chat:
        return (
            "decode greedily after the chat template's ids, with no start token added, "
            f"and stop at the end of the turn (id {vectors.framing.end_of_turn})"
        )
    start_id = vectors.fitting.get("start_id") if space is None else space.model.tokenizer.start_id
    token = "" if start_id is None else f" (id {start_id})"
    prompt = " and the prompt" if vectors.prompts else ""
    return f"decode greedily after the model's start token{token}{prompt}"
