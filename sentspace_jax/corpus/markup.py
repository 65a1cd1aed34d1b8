"""Where `markup_format` used to be."""

from sentspace_jax.corpus.documents import markup_format as markup_format
