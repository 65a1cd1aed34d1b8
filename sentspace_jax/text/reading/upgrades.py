"""Importing a package that was upgraded while this process ran."""

import importlib
import sys
from typing import Any


def import_upgraded(name: str, major: int) -> Any:
    """Imports a package, and imports it anew if the version in memory is too old.

    A Colab kernel has chardet 5 loaded before a notebook's first cell installs this project.

    Args:
        name: The name of the package.
        major: The least major version that will do.
    """
    loaded_major = int(importlib.import_module(name).__version__.partition(".")[0])
    if loaded_major < major:
        stale = [module for module in sys.modules if module.partition(".")[0] == name]
        for module in stale:
            del sys.modules[module]
        importlib.invalidate_caches()
    return importlib.import_module(name)
