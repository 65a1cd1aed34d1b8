"""Importing a package that was upgraded while this process ran."""

import importlib
import sys
from typing import Any


def import_upgraded(name: str, major: int) -> Any:
    """The package, imported anew if the one in memory is older than this major version.

    A Colab kernel has chardet 5 loaded before a notebook's first cell installs this project.
    """
    if int(importlib.import_module(name).__version__.partition(".")[0]) < major:
        for loaded in [one for one in sys.modules if one.partition(".")[0] == name]:
            del sys.modules[loaded]
        importlib.invalidate_caches()
    return importlib.import_module(name)
