"""Making a space, either from a model's name or from what a file records about its space."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sentspace_jax.base import LanguageModel
from sentspace_jax.engine.plan import check_settings
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.models.loading import load_model
from sentspace_jax.models.transformer.network import Transformer
from sentspace_jax.space import importing
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.outlines import read_outline
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.model_paths import remembered_folder
from sentspace_jax.storage.provenance import VECTORS, Provenance
from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)


def load(
    model: PathLike | LanguageModel = DEFAULT_MODEL,
    *,
    dim: int | None = None,
    projection_seed: int = 0,
    site: str | int | None = None,
    plan: Mapping[str, Any] | None = None,
) -> SentenceSpace:
    """Loads a frozen language model, and returns the space of the vectors that steer it.

    Args:
        model: The name of the bundled LSTM, which is the default; a model's folder; a GGUF file; a
            Hugging Face id as OWNER/NAME[@REVISION]; or a `LanguageModel`. Give another space's
            `model` to share its weights.
        dim: The size Z of a vector. By default it is the size of the offset, which is what the
            vector becomes inside the network.
        projection_seed: Decides the random projection that is used if `dim` is smaller than that.
        site: Where a transformer takes the offset, as in "block:6", "block:9-11", "first:6" or
            "prefix:2". By default it is added at every position, before the block that is three
            quarters of the way up. A GGUF model, and one in half precision without a chat template,
            default to the middle block, which is also what "block" alone means.
        plan: Settings of the `Plan` to override, as in `{"shard_weights": True}`.

    Returns:
        The space, with which texts are encoded and vectors are decoded.

    Raises:
        InputError: If the model cannot be found or read, or if a setting does not suit it.
    """
    check_settings({} if plan is None else plan)
    loaded = load_model(model, site=site, plan=plan)
    return SentenceSpace(loaded, dim=dim, projection_seed=projection_seed, plan=plan)


def load_for(
    vectors: Vectors,
    model: PathLike | LanguageModel | None = None,
    *,
    site: str | int | None = None,
    plan: Mapping[str, Any] | None = None,
) -> SentenceSpace:
    """Loads the space that some vectors were made for, with the same model, size and site.

    Args:
        vectors: The vectors, for example from `Vectors.load`.
        model: Where the model is, as `load` takes it. It is needed only if the vectors name no
            model, if the model has moved, or if it is a `LanguageModel` of your own.
        site: Where a transformer takes the vectors. It is needed only for an array from a .npy
            file, and must otherwise be the site that the vectors name.
        plan: Settings of the `Plan` to override.

    Returns:
        The space in which the vectors decode to their texts.

    Raises:
        InputError: If the model cannot be found, if its weights are not the recorded ones, or if
            the vectors do not suit it.
    """
    if not isinstance(vectors, Vectors):
        raise InputError(f"load_for takes Vectors, as from Vectors.load, not {vectors!r:.60}")
    check_settings({} if plan is None else plan)
    importing.check_site(vectors, site)
    if not vectors.has_space:
        return _load_for_imported(vectors, model, site, plan)
    space = load_recorded(vectors.provenance, model, VECTORS, plan)
    if site is not None:
        outline = read_outline(space.model)
        if outline is None:
            load_model(space.model, site=site)  # This refuses a site for a model that has none.
        else:
            importing.check_site(vectors, site, outline.depth)
    return space


def _load_for_imported(
    vectors: Vectors,
    model: PathLike | LanguageModel | None,
    site: str | int | None,
    plan: Mapping[str, Any] | None,
) -> SentenceSpace:
    """Loads the space of imported vectors, in which z is the offset itself."""
    recorded = vectors.provenance
    if model is None and not recorded.names_model:
        hint = vectors.origin and vectors.origin.model_hint
        raise InputError(
            f"{importing.name_of(vectors)} does not name its model"
            f"{f', only the family {hint!r:.40}' if hint else ''}; give it with --model (model=)"
        )
    if model is None:
        model = _recorded_model(recorded, None, VECTORS, plan)
    if isinstance(model, LanguageModel) and site is None and "site" not in vectors.injection:
        site = model.site
    # The outline shows most faults, and a large model's weights take minutes to load.
    outline = read_outline(model, recorded.fingerprint or None)
    if outline is not None:
        importing.check_family(vectors, outline)
        vectors = importing.at_site(vectors, site, outline)
    loaded = load_model(model, plan=plan, fingerprint=recorded.fingerprint or None)
    if importing.expected_space(vectors, loaded.name).names_model:
        recorded.check_model(loaded.name, loaded.fingerprint, VECTORS)
    elif recorded.names_model and recorded.fingerprint != loaded.fingerprint:
        logger.warning(
            f"{importing.name_of(vectors)} was fitted on {recorded.model}, whose weights are not "
            f"exactly those of {loaded.name}, so it may say another text here"
        )
    space = load(_at_recorded_site(loaded, vectors.injection.get("site", site)), plan=plan)
    importing.rows_in(vectors, space.provenance)
    return space


def load_recorded(
    recorded: Provenance,
    model: PathLike | LanguageModel | None,
    subject: str,
    plan: Mapping[str, Any] | None = None,
) -> SentenceSpace:
    """Loads the `recorded` space, as `load_for` does. Errors say that it is the `subject`'s."""
    # A bad plan is refused here, or its error would get the advice about a moved model.
    check_settings({} if plan is None else plan)
    loaded = _recorded_model(recorded, model, subject, plan)
    return load(
        _at_recorded_site(loaded, recorded.injection.get("site")),
        dim=recorded.injection.get("dim"),
        projection_seed=recorded.injection.get("projection_seed", 0),
        plan=plan,
    )


def _at_recorded_site(model: LanguageModel, site: str | int | None) -> LanguageModel:
    """Returns the model at a site that a file records, which may reach past its last block.

    Most control vectors have a direction for the output of the last block. `load` refuses that
    site, because a user who asks for it has most likely counted the blocks from 1.
    """
    network = model.network
    if site is not None and isinstance(network, Transformer):
        found = importing.read_site(site)
        if found.blocks[-1:] == (network.architecture.depth,):
            return dataclasses.replace(model, network=network.replace(site=found), site=str(found))
    return load_model(model, site=site)


def _recorded_model(
    recorded: Provenance,
    model: PathLike | LanguageModel | None,
    subject: str,
    plan: Mapping[str, Any] | None,
) -> LanguageModel:
    """Loads `model`, or else the `recorded` one, and refuses it if it has another fingerprint."""
    if model is None:
        try:
            name = "@".join(filter(None, [recorded.model, recorded.revision]))
            model = load_model(name, plan=plan, fingerprint=recorded.fingerprint)
        except InputError as error:
            if recorded.revision or Path(recorded.model).exists():
                raise
            advice = "if that model has moved, name it; if it is your own, pass it to load_for"
            raise InputError(f"{error}; {advice}") from error
        if model.fingerprint != recorded.fingerprint:
            # The file may have been moved next to another model of the same name.
            elsewhere = remembered_folder(recorded.fingerprint)
            if elsewhere is not None and elsewhere != model.name:
                model = elsewhere
    loaded = load_model(model, plan=plan, fingerprint=recorded.fingerprint)
    recorded.check_model(loaded.name, loaded.fingerprint, subject)
    return loaded
