"""Turn a sentence into one vector that makes a frozen language model say it again.

space = sentspace_jax.load()
vectors = space.encode(["A sentence.", "Another."])
space.decode(vectors)
"""

import lazy_loader

from sentspace_jax.runtime.version import VERSION

__version__ = VERSION

# __init__.pyi lists the public names. Each is imported on first use, so `--help` imports no JAX.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
_MODULES = "analysis", "base", "metrics", "seq2seq", "torch"
__all__ = [name for name in _names if name not in _MODULES]
