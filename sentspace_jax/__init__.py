"""Turn a sentence into one vector that makes a frozen language model say it again.

space = sentspace_jax.load()
vectors = space.encode(["A sentence.", "Another."])
space.decode(vectors)
"""

import importlib

import lazy_loader

from sentspace_jax.storage.version import VERSION

# The function `fit` and the package `fit` share a name. Python binds a package to its parent only
# when it first imports it, so importing it here and unbinding it leaves the name to the function.
importlib.import_module("sentspace_jax.fit")
del globals()["fit"]

__version__ = VERSION

# __init__.pyi lists the public names. Each is imported on first use, so `--help` imports no JAX.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
_MODULES = "analysis", "base", "metrics", "seq2seq", "torch"
__all__ = [name for name in _names if name not in _MODULES]
