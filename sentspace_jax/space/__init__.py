"""The facade: `SentenceSpace`, which encodes, decodes, scores and generates with a frozen model.

`facade.py` holds the class, and `loading.py` makes one. Its methods delegate to `encoding.py`,
`searching.py`, `recovery.py`, `wrapping.py`, `scoring.py` and `generating.py`. The other modules
check a caller's arguments and turn them into the examples and arrays that the layers below take.
"""

from sentspace_jax.space.encoding import Start
from sentspace_jax.space.facade import SentenceSpace
from sentspace_jax.space.loading import load, load_for, load_recorded

__all__ = ["SentenceSpace", "Start", "load", "load_for", "load_recorded"]
