"""Keeps compiled programs and preconditioners on disk, so that later runs start sooner.

compilation.py      Turns the cache on, and points JAX's own persistent cache at its folder.
folder.py           The folder, which is private, bounded in size and checked for damage.
programs.py         Traced programs, so that a later run need not trace them again.
shapes.py           The shapes of a program's results, as JSON.
preconditioners.py  Preconditioners, which would otherwise be measured in every run.
"""
