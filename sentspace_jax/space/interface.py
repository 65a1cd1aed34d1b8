"""What the modules that do the facade's work need of it. They cannot import its class."""

from typing import Any, Protocol, Self

from sentspace_jax.engine import batching
from sentspace_jax.engine.engine import Engine
from sentspace_jax.fit.recipe import Recipe
from sentspace_jax.status import Status
from sentspace_jax.storage.provenance import Provenance
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.examples import Example
from sentspace_jax.text.sentences import Texts


class Space(batching.Space, Protocol):
    """Some members of `SentenceSpace`, which describes them."""

    @property
    def provenance(self) -> Provenance: ...
    def engine(self, recipe: Recipe, max_tokens: int | None, **settings: Any) -> Engine: ...
    def tokenize(self, texts: Texts) -> list[Example]: ...
    def verify(self, vectors: Vectors) -> list[Status]: ...
    def without_prefix(self) -> Self: ...
