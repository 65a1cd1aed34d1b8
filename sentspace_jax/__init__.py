"""Turn a sentence into one vector that makes a frozen language model say it again.

space = sentspace_jax.load()
vectors = space.encode(["A sentence.", "Another."])
space.decode(vectors)
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sentspace_jax.corpus.pipeline import prepare
    from sentspace_jax.corpus.settings import PreparationSettings
    from sentspace_jax.decoding.beam import beam_search
    from sentspace_jax.decoding.sampling import Sampler, sample
    from sentspace_jax.decoding.scoring import Scores
    from sentspace_jax.errors import InputError
    from sentspace_jax.fitting.fit import FitResult, fit
    from sentspace_jax.fitting.objectives import Likelihood, Margin
    from sentspace_jax.fitting.recipes import Recipe, make_recipe
    from sentspace_jax.models.conditioning import log_prob, logits, step_function, token_log_probs
    from sentspace_jax.runtime.batching import pad_tokens
    from sentspace_jax.runtime.compilation_cache import enable_compilation_cache
    from sentspace_jax.runtime.plan import Plan
    from sentspace_jax.solvers.conjugate_gradient import ConjugateGradient
    from sentspace_jax.solvers.optax_adapter import Adam
    from sentspace_jax.solvers.polyak import Polyak
    from sentspace_jax.space import SentenceSpace, load, load_for
    from sentspace_jax.space.recovery import Recovery
    from sentspace_jax.status import Status
    from sentspace_jax.storage.vectors import Vectors
    from sentspace_jax.text.reading import TextFile, read_sentences
    from sentspace_jax.training.settings import TrainingSettings
    from sentspace_jax.training.trainer import train

__version__ = "0.1.0"

__all__ = [
    "Adam",
    "ConjugateGradient",
    "FitResult",
    "InputError",
    "Likelihood",
    "Margin",
    "Plan",
    "Polyak",
    "PreparationSettings",
    "Recipe",
    "Recovery",
    "Sampler",
    "Scores",
    "SentenceSpace",
    "Status",
    "TextFile",
    "TrainingSettings",
    "Vectors",
    "beam_search",
    "enable_compilation_cache",
    "fit",
    "load",
    "load_for",
    "log_prob",
    "logits",
    "make_recipe",
    "pad_tokens",
    "prepare",
    "read_sentences",
    "sample",
    "step_function",
    "token_log_probs",
    "train",
]

# Searched in order when a name is first used, those without JAX first: `--help` imports none.
_MODULES = (
    "errors",
    "status",
    "vectors",
    "text.reading",
    "text.preparation.pipeline",
    "training.settings",
    "batching",
    "conditioning",
    "runtime.compilation_cache",
    "decoding.beam",
    "decoding.sampling",
    "runtime.plan",
    "fitting.recipes",
    "fitting.fit",
    "recovery",
    "scoring",
    "space",
    "training.trainer",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for path in _MODULES:
            module = importlib.import_module(f"{__name__}.{path}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
