"""The work of `SentenceSpace.generate`: pairing prompts with vectors, and clamping units."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from sentspace_jax.engine.generation import Generated, Strategy, generate
from sentspace_jax.models.units import Clamped
from sentspace_jax.space.examples import vectors_and_prompts
from sentspace_jax.space.interface import Space
from sentspace_jax.space.prompts import Prompts
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.answer_place import Place
from sentspace_jax.text.messages import ChatSettings


def generate_rows(
    space: Space,
    vectors: Vectors | ArrayLike | None,
    strategy: Strategy,
    *,
    prompts: Prompts | None,
    chat: bool | None,
    settings: ChatSettings,
    clamp: Mapping[Any, float] | None,
    max_tokens: int | None,
    progress: bool,
) -> list[Generated]:
    """Generates texts for each prompt or vector, as `SentenceSpace.generate` describes."""
    fitted_prompts = set()
    if vectors is None:
        space = space.without_prefix()
    elif isinstance(vectors, Vectors):
        vectors.check_fitted("vectors")
        fitted_prompts = {prompt.ids for prompt in vectors.framing.prompts or ()}
    network = Clamped.of(space.model.network, clamp) if clamp else space.model.network
    z, row_prompts = vectors_and_prompts(
        space.model, space.provenance, vectors, prompts, chat, settings, Place.GENERATION
    )
    return generate(space, network, row_prompts, z, strategy, max_tokens, fitted_prompts, progress)
