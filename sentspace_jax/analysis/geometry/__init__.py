"""Whether the space suits editing: sentiment transfer, similarity and the shape of its fits."""

from sentspace_jax.analysis.geometry.experiment import run_geometry
from sentspace_jax.analysis.geometry.sentiment import Reviews, read_reviews
from sentspace_jax.analysis.geometry.similarity import RatedPair, read_rated_pairs

__all__ = ["RatedPair", "Reviews", "read_rated_pairs", "read_reviews", "run_geometry"]
