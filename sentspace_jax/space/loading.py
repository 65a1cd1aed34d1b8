"""Making a space, from a model's name or from what a file records."""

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
    """The sentence space of a frozen model.

    Args:
      model: the bundled LSTM, a folder, a Hugging Face id as OWNER/NAME[@REVISION], or a
        `LanguageModel` of your own.
      dim: the size of a vector; by default, that of an LSTM's state or a transformer's site.
      projection_seed: decides the random projection used when `dim` is smaller than that.
      site: where a transformer takes the vector, as "block:6", "block:9-11", "first:6" or
        "prefix:2"; by default before its middle block, at every position.
      plan: settings of the execution `Plan` to override, as in `{"shard_weights": True}`.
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
    """The space that `vectors` were fitted in. Give `model` if its folder has moved."""
    if not isinstance(vectors, Vectors):
        raise InputError(f"load_for takes Vectors, as from Vectors.load, not {vectors!r:.60}")
    return load_recorded(vectors.provenance, model, VECTORS, plan)


def load_recorded(
    recorded: Provenance,
    model: PathLike | LanguageModel | None,
    subject: str,
    plan: Mapping[str, Any] | None = None,
) -> SentenceSpace:
    """`load_for`, for anything that records its space."""
    check_settings({} if plan is None else plan)  # here, or it would get the advice below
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
    seed, site = recorded.injection.get("projection_seed", 0), recorded.injection.get("site")
    return load(
        loaded, dim=recorded.injection.get("dim"), projection_seed=seed, site=site, plan=plan
    )
