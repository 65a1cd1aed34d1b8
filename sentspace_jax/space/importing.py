"""Checking imported vectors against a model, and completing what their file does not say.

`storage/imported.py` reads such vectors. Their file may name a model, only a site, or nothing.
"""

import dataclasses
import re
from pathlib import Path

import numpy as np

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.jobs.job import start_record
from sentspace_jax.models.transformer.families import FAMILIES
from sentspace_jax.models.transformer.sites import Site, parse_site
from sentspace_jax.space.outlines import Outline
from sentspace_jax.storage.gguf_file import is_gguf
from sentspace_jax.storage.provenance import VECTORS, Provenance
from sentspace_jax.storage.vector_formats import Format
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.display import counted
from sentspace_jax.text.sentences import length_cap

_LARGEST = 1 << 16  # more blocks or embeddings than any site has
# repeng's hint is the `model_type` of Hugging Face, and llama.cpp's is its own name for the
# architecture. Apart from punctuation, the two differ for these families. llama.cpp has converted
# Mistral's models both as "llama" and as "mistral3".
_ARCHITECTURES = {
    **dict.fromkeys(["mistral", "mistral3", "ministral", "ministral3"], "llama"),
    "gemma3text": "gemma3",
    "olmo3": "olmo2",
}


def name_of(vectors: Vectors) -> str:
    """Returns what messages call the vectors, which is the name of their file if they have one."""
    return vectors.sources[0].name if len(vectors.sources) == 1 else "this vector"


def read_site(text: str | int) -> Site:
    """Reads a site that names its blocks, without knowing how many blocks the model has."""
    return parse_site(text, depth=_LARGEST, positions=_LARGEST)


def check_site(vectors: Vectors, site: str | int | None, depth: int | None = None) -> None:
    """Refuses a caller's site if the vectors name another.

    Args:
        vectors: Vectors of any origin.
        site: The site as the caller wrote it, or None.
        depth: The model's number of blocks. Without it, a site that means the middle block passes.
    """
    own = vectors.injection.get("site")
    if site is None or own is None:
        return
    if site in ("block", "first"):
        if depth is None:
            return
        site = f"{site}:{depth // 2}"
    if read_site(site) != read_site(own):
        raise InputError(
            f"{name_of(vectors)} acts at {own}, and not at {site}; leave out --site (site=)"
        )


def check_family(vectors: Vectors, outline: Outline) -> None:
    """Refuses a control vector whose hint names another family than the model's."""
    hint = None if vectors.origin is None else vectors.origin.model_hint
    if hint is None or outline.model_type is None:
        return
    if _architecture(hint) == _architecture(outline.model_type):
        return
    with needs_extra("gguf", "reading GGUF"):
        import gguf
    # Neither tool checks the hint against a model, so it may be free text, which says nothing.
    known = map(_architecture, [*FAMILIES, *gguf.MODEL_ARCH_NAMES.values()])
    if _architecture(hint) in known:
        raise InputError(
            f"{name_of(vectors)} was made for a {hint} model, as its model_hint says, and "
            f"{outline.name} is a {outline.model_type} model; give the model that it was made for"
        )


def at_site(vectors: Vectors, site: str | int | None, outline: Outline) -> Vectors:
    """Returns imported vectors as offsets [N, S] at a site of a transformer.

    Args:
        vectors: The imported vectors.
        site: The caller's site, which is needed if the vectors name none.
        outline: The transformer.

    Raises:
        InputError: If there is no site or two differ, or if the vectors do not suit the model.
    """
    check_site(vectors, site, outline.depth)
    own = vectors.injection.get("site")
    if own is None and site is None:
        raise InputError(
            f"{name_of(vectors)} does not say where in {outline.name} it is added; give --site "
            "(site=), which is block:6 for a vector that is added to the output of block 5"
        )
    if own is None:
        found = parse_site(site, depth=outline.depth, positions=outline.positions)
    else:
        found = read_site(own)
    dim = found.slices * outline.width
    space = Provenance(outline.name, "", {"kind": "identity", "dim": dim, "site": str(found)}, None)
    z = _shaped(vectors, space)
    last = max(found.blocks, default=0)
    if last > outline.depth:
        raise InputError(
            f"{name_of(vectors)} is added to the output of block {last - 1}, and the blocks of "
            f"{outline.name} go from 0 to {outline.depth - 1}; give the model that it was made for"
        )
    return _with_rows(vectors, z, vectors.provenance._replace(injection=space.injection))


def expected_space(vectors: Vectors, model: str) -> Provenance:
    """Returns the fingerprint and the injection that the model `model` must have for the vectors.

    A control vector is exported to be run with a GGUF copy of its model. Converting and quantising
    change the fingerprint, so there the file is treated as if another tool had written it.
    """
    is_control_vector = vectors.origin and vectors.origin.format == Format.CONTROL_VECTOR
    if is_control_vector and is_gguf(Path(model)):
        return Provenance.of_unknown_model(vectors.injection)
    return vectors.provenance


def rows_in(vectors: Vectors, space: Provenance) -> np.ndarray:
    """Returns another tool's vectors as z [N, Z], after checking their model, site and width."""
    expected = expected_space(vectors, space.model)
    if expected.names_model:
        expected.check_model(space.model, space.fingerprint, VECTORS)
    return _shaped(vectors, space)


def adopted(vectors: Vectors, model: LanguageModel, space: Provenance) -> Vectors:
    """Ties another tool's vectors to a model and its space. Our own are returned as they are.

    Raises:
        InputError: If imported vectors do not suit the space.
    """
    if vectors.has_space:
        return vectors
    z = rows_in(vectors, space)
    return dataclasses.replace(
        _with_rows(vectors, z, space),
        max_tokens=length_cap(model, None),
        fitting=vectors.fitting | start_record(model),
        weights_signature=model.weights_signature,
    )


def joined_slices(z: np.ndarray, space: Provenance) -> np.ndarray:
    """Joins an array [slices, width] or [N, slices, width] into rows, if it suits the site.

    Any other array is returned as it is.
    """
    slices = _slice_count(space)
    dim = space.injection["dim"]
    if z.ndim in (2, 3) and z.shape[-2] == slices and slices * z.shape[-1] == dim:
        return z.reshape(-1, dim)
    return z


def _shaped(vectors: Vectors, space: Provenance) -> np.ndarray:
    """Returns z [N, Z], and refuses vectors of another site, injection or width than the space."""
    name = name_of(vectors)
    own = vectors.injection
    site = space.injection.get("site")
    if "kind" in own and own.get("site") != site:
        raise InputError(
            f"{name} acts at {own.get('site', 'the state of an LSTM')}, and this space of "
            f"{space.model} at {site or 'its state'}; vectors that are used together need one "
            "site, and in Python load_for gives its space"
        )
    if "kind" in own and own["kind"] != space.injection["kind"]:
        raise InputError(f"{name} holds offsets, which have the model's own size; leave out --dim")
    dim = space.injection["dim"]
    slices = _slice_count(space)
    width = vectors.origin and vectors.origin.width
    z = vectors.z if width or "kind" in own else joined_slices(vectors.z, space)
    if z.shape[1] == dim and width in (None, dim // slices):
        return z
    found = f"{z.shape[1]:,} values each"
    if width:
        found = f"{counted(z.shape[1] // width, 'slice')} of width {width:,}"
    wanted = f"{dim:,} values"
    if slices > 1 or (width and site):
        wanted = f"{counted(slices, 'slice')} of width {dim // slices:,}"
    raise InputError(
        f"the vectors in {name} have {found}, and {space.model} takes {wanted}"
        f"{f' at {site}' if site else ''}; give the model and the site that they were made for"
    )


def _slice_count(space: Provenance) -> int:
    """Returns the number of slices in a vector of the space: one for each block of its site."""
    site = space.injection.get("site")
    if site is None or space.injection["kind"] != "identity":
        return 1
    try:
        return read_site(site).slices
    except InputError:  # A user's own network may spell its sites in any way.
        return 1


def _with_rows(vectors: Vectors, z: np.ndarray, space: Provenance) -> Vectors:
    """Returns the vectors with this z, which has fewer rows if slices were joined, in a space."""
    return dataclasses.replace(vectors[: len(z)], z=z, **space._asdict())


def _architecture(family: str) -> str:
    """Spells the name of a model's family in one way, whichever tool named it."""
    letters = re.sub(r"[^a-z0-9]", "", family.lower())
    return _ARCHITECTURES.get(letters, letters)
