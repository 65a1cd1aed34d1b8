"""Making a space, either from a model's name or from what a file records about its space."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sentspace_jax.base import LanguageModel
from sentspace_jax.engine.plan import check_settings
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL
from sentspace_jax.models.loading import load_model
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.model_paths import remembered_folder
from sentspace_jax.storage.provenance import VECTORS, Provenance
from sentspace_jax.storage.vectors import Vectors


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
        model: The name of the bundled LSTM, which is the default; a model's folder; a Hugging Face
            id as OWNER/NAME[@REVISION]; or a `LanguageModel`. Give another space's `model` to
            share its weights.
        dim: The size Z of a vector. By default it is the size of the offset, which is what the
            vector becomes inside the network.
        projection_seed: Decides the random projection that is used if `dim` is smaller than that.
        site: Where a transformer takes the offset, as in "block:6", "block:9-11", "first:6" or
            "prefix:2". By default the offset is added before the middle block, at every position.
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
    plan: Mapping[str, Any] | None = None,
) -> SentenceSpace:
    """Loads the space that some vectors were fitted in, with the same model, size and site.

    Args:
        vectors: The vectors, for example from `Vectors.load`.
        model: Where the model is, as `load` takes it. It is needed only if the model has moved, or
            if it is a `LanguageModel` of your own.
        plan: Settings of the `Plan` to override.

    Returns:
        The space in which the vectors decode to their texts.

    Raises:
        InputError: If the model cannot be found, or its weights are not the recorded ones.
    """
    if not isinstance(vectors, Vectors):
        raise InputError(f"load_for takes Vectors, as from Vectors.load, not {vectors!r:.60}")
    return load_recorded(vectors.provenance, model, VECTORS, plan)


def load_recorded(
    recorded: Provenance,
    model: PathLike | LanguageModel | None,
    subject: str,
    plan: Mapping[str, Any] | None = None,
) -> SentenceSpace:
    """Loads the `recorded` space, as `load_for` does. Errors say that it is the `subject`'s."""
    # A bad plan is refused here, or its error would get the advice about a moved model below.
    check_settings({} if plan is None else plan)
    if model is None:
        try:
            name = "@".join(filter(None, [recorded.model, recorded.revision]))
            model = load_model(name, plan=plan, fingerprint=recorded.fingerprint)
        except InputError as error:
            if recorded.revision or Path(recorded.model).is_dir():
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
    return load(
        loaded,
        dim=recorded.injection.get("dim"),
        projection_seed=recorded.injection.get("projection_seed", 0),
        site=recorded.injection.get("site"),
        plan=plan,
    )
