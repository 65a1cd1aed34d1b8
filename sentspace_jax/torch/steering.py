"""`steered`, which checks that a vector suits a `transformers` model and then hooks it in."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.export import refitting
from sentspace_jax.export.offsets import choose_rows, failure_notice, project, site_of
from sentspace_jax.limits import MAX_TOKENS
from sentspace_jax.models.injection import describe_injection, make_injection
from sentspace_jax.models.transformer.sites import Site
from sentspace_jax.space import importing
from sentspace_jax.space.loading import load_for
from sentspace_jax.space.outlines import Outline
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.torch import settings, weights

logger = logging.getLogger(__name__)

_Model = TypeVar("_Model")
_WAYS_OUT = 'load the model with dtype="float32", or give as_is=True to use the vector unchanged'
# How often a refit may double the margin, for a model that rounds more than those measured.
_DOUBLINGS = 3
_REFITS: dict[str, refitting.Refit] = {}  # so that a block in a loop refits its vector once


@contextlib.contextmanager
def steered(
    model: _Model,
    vector: Vectors,
    *,
    strength: float = 1.0,
    site: str | int | None = None,
    check_weights: bool = True,
    as_is: bool = False,
) -> Iterator[_Model]:
    """Adds a fitted vector to every forward pass of a `transformers` model within the block.

    For example:

        with steered(model, vectors[0]):
            model.generate(torch.tensor([[vectors.fitting["start_id"]]]), max_new_tokens=64)

    A recovered vector says its text in this model too, and `generate` is then greedy by default. If
    the vector's margin is too small for the model's precision, a copy of it is refitted first. The
    model is restored when the block ends.

    Outside a chat, the model's input must begin with the start token, which many tokenizers do not
    add. A vector from `learn` also takes the tokenizer's ids as they are. In a chat, give the
    template any `vector.framing.system` and `.chat_template_kwargs`.

    Args:
        model: A causal language model of `transformers`, in any precision and on any devices. It
            may be compiled, but it runs uncompiled within the block.
        vector: One row of `Vectors`, from any site and of any size. It may be imported from a
            control vector, an export or an array, and is then added as it is.
        strength: The number by which the vector is multiplied, as in `strength * vector`. At any
            other strength than 1 it need not say its text, and is not refitted.
        site: Where the vector is added. It is needed only for an array from a .npy file, and must
            otherwise be the site that the vector names.
        check_weights: Whether to refuse a model whose weights are not those of the fit. If other
            weights are let through, the vector is used as it is, and need not say its text. Another
            tool's control vector names only the family of its model, so only that is checked.
        as_is: Whether to use the vector unchanged, even if its margin is too small.

    Yields:
        The same model.

    Raises:
        InputError: If the vector does not suit the model, or cannot say its text in it.
    """
    if isinstance(vector, Vectors) and vector.origin is not None:
        vector = _imported_for(model, vector, site, check_weights)
    vector = choose_rows(vector, None) * strength
    if len(vector) > 1:
        raise InputError(f"steered takes one vector, not {len(vector):,}; give it vectors[i]")
    own_site = site_of(vector)
    if own_site is None:
        raise _no_transformer(vector)
    with needs_extra("torch", "steered"):
        from sentspace_jax.torch import hooks
    inner, decoder, blocks = hooks.find_parts(model)
    importing.check_site(vector, site, len(blocks))
    _slices(vector, own_site, decoder.config.hidden_size, len(blocks))  # refuses a wrong shape
    if check_weights and vector.provenance.names_model:
        signature = weights.checked_signature(model, vector)
    else:
        signature = vector.weights_signature or {}
    notice = failure_notice(vector)
    if notice:
        logger.warning(notice)

    margin = refitting.FLOAT32_MARGIN
    if hooks.computes_in_half(model):
        margin = refitting.rounding_margin(signature)
    is_narrow = not as_is and refitting.is_narrow(vector, margin).any()
    # A refit would be wasted on other weights.
    if is_narrow and (check_weights or weights.has_weights(model, signature)):
        vector = _widened(inner, vector, own_site, margin)
    with _applied(inner, vector, own_site):
        yield model


def _imported_for(
    model: Any, vector: Vectors, site: str | int | None, check_family: bool
) -> Vectors:
    """Returns an imported vector as an offset at its site, if it suits this model."""
    if vector.provenance.names_model and site_of(vector) is None:
        raise _no_transformer(vector)
    with needs_extra("torch", "steered"):
        from sentspace_jax.torch import hooks
    _, decoder, blocks = hooks.find_parts(model)
    config = decoder.config
    outline = Outline(
        name=config.name_or_path or "this model",
        model_type=config.model_type,
        depth=len(blocks),
        width=config.hidden_size,
        positions=getattr(config, "max_position_embeddings", MAX_TOKENS),
    )
    if check_family:
        importing.check_family(vector, outline)
    # The cap on tokens is never read here, since the caller's `generate` has its own.
    return dataclasses.replace(importing.at_site(vector, site, outline), max_tokens=MAX_TOKENS)


def _no_transformer(vector: Vectors) -> InputError:
    return InputError(
        f"this vector is for {vector.model}, which is no transformer; export it as safetensors"
    )


@contextlib.contextmanager
def _applied(model: Any, vector: Vectors, site: Site) -> Iterator[None]:
    """Hooks the vector into the model, and gives the model the fit's settings, within the block."""
    from sentspace_jax.torch import hooks

    _, decoder, blocks = hooks.find_parts(model)
    slices = _slices(vector, site, decoder.config.hidden_size, len(blocks))
    is_exact = bool(refitting.claims_text(vector).any())
    with contextlib.ExitStack() as stack:
        stack.enter_context(settings.decoding_as_fitted(model, vector, is_exact))
        if is_exact:
            stack.enter_context(settings.without_dropout(model))
        stack.enter_context(settings.capping_attention(model))
        # A style is run on the caller's own prompts, and a tokenizer may not add the start token.
        needs_start = "start_id" in vector.fitting and not vector.fitting.get("start_is_optional")
        if vector.is_style and not vector.chat and needs_start:
            stack.enter_context(
                hooks.attached(hooks.StartCheck(decoder, vector.fitting["start_id"]))
            )
        if site.prefix:
            prefix = hooks.Prefix(decoder, blocks, slices, _start_id(model, vector))
            stack.enter_context(hooks.attached(prefix))
            stack.enter_context(settings.growing_cache(model))
        else:
            stack.enter_context(hooks.attached(hooks.Shifts(decoder, blocks, slices, site)))
        yield


def _widened(model: Any, vector: Vectors, site: Site, margin: float) -> Vectors:
    """Returns a refitted copy of the vector under which this very model says the vector's texts."""
    from sentspace_jax.torch import hooks

    end_ids = settings.end_ids(model, vector) if vector.end else []
    for doublings in range(_DOUBLINGS + 1):
        vector, texts, short = _refitted(model, vector, margin * 2**doublings)
        with _applied(model, vector, site):
            if all(
                hooks.says(model, _prompt(model, vector, row), text, end_ids)
                for row, text in texts.items()
            ):
                return vector
        if short:
            break
    raise InputError(
        f"this vector does not say its text in {model.dtype}, even after a refit to a margin of "
        f"{vector.margin[list(texts)].min():.2f}; {_WAYS_OUT}"
    )


def _refitted(model: Any, vector: Vectors, margin: float) -> refitting.Refit:
    """Refits the vector on the JAX version of its model, which is loaded for that purpose alone."""
    facts = margin, vector.provenance, vector.framing, vector.beam, vector.text_checksum.tolist()
    key = hashlib.sha256(repr(facts).encode() + vector.z.tobytes()).hexdigest()
    if key not in _REFITS:
        try:
            source = weights.find_fitted_model(vector, model)
            space = load_for(vector, "@".join(filter(None, [source.name, source.revision])))
        except InputError as error:
            raise InputError(
                f"this vector's margin is too small for this model's precision, and it cannot be "
                f"refitted: {error}; {_WAYS_OUT}"
            ) from error
        _REFITS[key] = refitting.refit(space, vector, margin)
    return _REFITS[key]


def _prompt(model: Any, vector: Vectors, row: int) -> list[int]:
    """Returns every input that came before that row's text when it was fitted."""
    prompts = vector.framing.prompts
    return list(prompts[row].ids) if prompts else [_start_id(model, vector)]


def _slices(vector: Vectors, site: Site, width: int, depth: int) -> np.ndarray:
    """Returns the offset [1, S], or the slices [K, S] that attention mixes into an offset.

    It refuses a vector that does not suit a model with `depth` blocks of this `width`.
    """
    size = site.slices * width
    dim = vector.z.shape[1]
    if max(site.blocks, default=0) <= depth and (dim < size or dim % size == 0):
        seed = vector.injection.get("projection_seed", 0)
        injection = make_injection(size, dim, seed)
        if describe_injection(injection, seed, str(site)) == vector.injection:
            return project(vector.z, injection).reshape(-1, size)
    raise InputError(
        f"this vector was fitted at {site} of {vector.model}, and does not suit a model with "
        f"{depth} blocks of width {width}"
    )


def _start_id(model: Any, vector: Vectors) -> int:
    """Returns the recorded start token or, for the earliest files, the one in the configs."""
    recorded = [vector.fitting["start_id"]] if "start_id" in vector.fitting else []
    named = settings.named_ids(model, "bos_token_id") or settings.named_ids(model, "eos_token_id")
    for token in recorded or named:
        if 0 <= token < model.get_input_embeddings().num_embeddings:
            return token
    raise InputError(
        "a prefix builds on the start token, which this model's config does not name; "
        "set its bos_token_id to the space's model.tokenizer.start_id"
    )
