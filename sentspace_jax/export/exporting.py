"""The steps of an export: check the request, refit the vectors if needed, and write one format."""

import functools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, check_choice, check_not_negative
from sentspace_jax.export import adapter, control_vector, refitting, usage
from sentspace_jax.export.offsets import choose_rows, describe, failure_notice, project, site_of
from sentspace_jax.export.target import is_from_gguf, read_target, with_thinking
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.importing import adopted
from sentspace_jax.space.loading import load_for
from sentspace_jax.status import Status
from sentspace_jax.storage.arithmetic import as_strength
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.outputs import EXPORT_MARK, check_file_output
from sentspace_jax.storage.tensors import write_tensors
from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)

_AS_IS = "--as-is (as_is=True)"


def export_vectors(
    vectors: Vectors,
    output: PathLike,
    *,
    format: str,
    row: int | None = None,
    strength: float = 1.0,
    model: PathLike | LanguageModel | None = None,
    site: str | int | None = None,
    margin: float | None = None,
    as_is: bool = False,
    overwrite: bool = False,
) -> None:
    """Writes fitted vectors in a format that another tool can add to the same model.

    What is written is each vector's offset, which is what z becomes inside the network. A recovered
    vector must say its text in the other tool too. If its margin is too small to survive that
    tool's rounding, a copy of it is refitted first. Instructions for using the file are logged.
    docs/reference/export.md describes the formats.

    Args:
        vectors: What `encode` returned or `Vectors.load` read. They are not changed.
        output: A .gguf or .safetensors file, or a folder for "peft".
        format: "gguf" for a control vector of llama.cpp, "peft" for a prompt-tuning adapter, or
            "safetensors" for a tensor `offsets` with one row for each vector.
        row: The row to export, counted from 0. By default all are exported, but only "safetensors"
            can hold more than one.
        strength: The number by which the vectors are multiplied, as in `strength * vectors`. At any
            other strength than 1 they need not say their texts, and are not refitted.
        model: The model, if it has moved or is already loaded. Otherwise the model that the
            vectors name is loaded, and only if the export needs it. Another tool's vectors name no
            model, and so need this argument.
        site: Where a transformer takes the vectors. It is needed only for an array from a .npy
            file, and must otherwise be the site that the vectors name.
        margin: The lead in logits that each token must have over the best other token. By default
            it is what quantised weights need for "gguf", and otherwise what the checkpoint's own
            precision needs.
        as_is: Whether to skip the refit, with no promise that the other tool says the text.
        overwrite: Whether an existing output may be replaced. An input or a model is never
            replaced.

    Raises:
        InputError: If the format cannot hold these vectors, the output may not be written, or a
            refit does not reach the margin. Nothing is written then.
    """
    check_choice("format", format, ("gguf", "peft", "safetensors"))
    strength = as_strength(strength)
    if isinstance(vectors, Vectors) and (site is not None or not vectors.has_space):
        own_space = load_for(vectors, model, site=site)
        model = own_space.model
        vectors = adopted(vectors, model, own_space.provenance)
    vectors = strength * choose_rows(vectors, row)
    if vectors.injection.get("kind") == "attention":
        raise InputError(
            f"under attention the offset depends on the model's state, which {format} cannot "
            "hold; fit at the default --dim, or use sentspace_jax.torch.steered for a transformer"
        )
    place = None if format == "safetensors" else _checked_site(vectors, format)
    if margin is not None:
        _check_margin(vectors, margin, as_is)
    if not as_is:
        _check_whole_texts(vectors)
    path = _checked_output(output, format, overwrite, vectors.sources)

    space = functools.cache(lambda: load_for(vectors, model))
    if model is not None:
        space()  # loading checks a named model's fingerprint, even if nothing else needs the model
    target = None
    if place is not None:
        target = read_target(vectors, None if model is None else space().model)
        if target.gguf_file and place.prefix:
            raise InputError(
                f"PEFT does not run GGUF files such as {target.gguf_file}: for llama.cpp fit at a "
                "--site block:K, and for PEFT fit on the Hugging Face model"
            )
        target = with_thinking(target, vectors, lambda: space().model)
    if not as_is:
        vectors = _with_enough_margin(vectors, format, margin, space)
    offsets = vectors.z
    metadata = describe(vectors)
    if vectors.injection.get("kind") != "identity":
        offsets = project(space().as_array("vectors", vectors), space().injection)

    _checked_output(output, format, overwrite, vectors.sources)  # again, as a refit takes time
    if place is None or target is None:
        write_tensors(path, {"offsets": offsets}, **metadata, **EXPORT_MARK)
        advice = usage.for_safetensors(vectors, offsets.shape)
    elif place.prefix:
        adapter.write_adapter(path, offsets[0], space().model, metadata)
        advice = usage.for_peft(path, vectors, space().model, target)
    else:
        start_id = vectors.fitting.get("start_id")
        if start_id is None:  # the earliest files do not record it
            start_id = space().model.tokenizer.start_id
        control_vector.write_control_vector(path, offsets[0], place, target.model_type, metadata)
        advice = usage.for_llama_cpp(path, vectors, start_id, target)
    notice = failure_notice(vectors)
    if notice:
        logger.warning(notice)
    if vectors.is_changed and not vectors.is_style:
        logger.info("a scaled or summed vector is not refitted, and need not say its text")
    if strength != 1:
        logger.info(f"the strength {strength:g} is in the file, so do not scale it again")
    logger.info(f"wrote {path}: {advice.summary}")
    for line in advice.code:
        logger.info(line)


def _checked_output(
    output: PathLike, format: str, overwrite: bool, sources: Sequence[Path]
) -> Path:
    if format == "peft":
        return adapter.check_output(output, overwrite, sources)
    return check_file_output(output, [f".{format}"], overwrite=overwrite, inputs=sources)


def _check_margin(vectors: Vectors, margin: float, as_is: bool) -> None:
    check_not_negative("margin", margin)
    if as_is:
        raise InputError("a margin asks for a refit, which as_is forbids; give only one of them")
    if not refitting.claims_text(vectors).any():
        raise InputError(
            "only a vector that was fitted to say its text exactly, and was recovered, can be "
            "refitted to a margin, and only at strength 1; leave --margin out"
        )


def _check_whole_texts(vectors: Vectors) -> None:
    """Refuses rows that do not hold a whole text: unfitted rows, and parts of a split text."""
    if vectors.shared:
        return
    unfitted = np.flatnonzero(vectors.blank & (vectors.status != Status.EMPTY))
    if len(unfitted):
        status = Status(vectors.status[unfitted[0]])
        raise InputError(
            f"no vector was fitted for {len(unfitted):,} of {len(vectors):,} rows, such as row "
            f"{unfitted[0]} ({status}): {status.message}; or choose a --row, or give {_AS_IS} "
            "to write zeros for them"
        )
    for span in vectors.spans():
        if span.stop - span.start != vectors.pieces[span.start]:
            raise InputError(
                f"this is piece {vectors.piece[span.start] + 1} of a split text with "
                f"{vectors.pieces[span.start]} pieces, and says only its own part; export all "
                f"rows as safetensors, or give {_AS_IS}"
            )


def _with_enough_margin(
    vectors: Vectors, format: str, margin: float | None, space: Callable[[], SentenceSpace]
) -> Vectors:
    """Returns the vectors, refitted where the margin is too small. Refuses a refit that fails."""
    if margin is None:
        margin = _needed_margin(vectors, format, space)
    margin = max(margin, refitting.FLOAT32_MARGIN)
    if not refitting.is_narrow(vectors, margin).any():
        return vectors
    refitted, _, short = refitting.refit(space(), vectors, margin)
    if short:
        row = short[0]
        which = "this vector" if len(vectors) == 1 else f"row {row}"
        raise InputError(
            f"{which} needs a margin of {margin:g} to say its text in the other tool, and a refit "
            f"reached only {refitted.margin[row]:.2f}; fit a shorter text or at a larger --site, "
            f"or accept the risk with a lower --margin or {_AS_IS}"
        )
    return refitted


def _needed_margin(vectors: Vectors, format: str, space: Callable[[], SentenceSpace]) -> float:
    """Returns the margin for the precision in which this format's tools usually run the model."""
    if is_from_gguf(vectors.weights_signature):
        return refitting.rounding_margin(vectors.weights_signature or {})
    # An older file does not record its model's precision, so the model is loaded if that matters.
    could_be_narrow = refitting.is_narrow(vectors, refitting.ROUNDED_WEIGHTS_MARGIN).any()
    if site_of(vectors) is None or not could_be_narrow:
        return refitting.FLOAT32_MARGIN
    signature = vectors.weights_signature or space().model.weights_signature or {}
    # Models in GGUF files are usually quantised.
    if format == "gguf" or signature.get("half_precision"):
        return refitting.rounding_margin(signature)
    return refitting.FLOAT32_MARGIN


def _checked_site(vectors: Vectors, format: str) -> Site:
    """Returns the vectors' site. Refuses several rows, or a site that the format cannot express."""
    site = site_of(vectors)
    if site is None:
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
