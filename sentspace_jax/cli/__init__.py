"""The `sentspace` command, which parses flags, calls the library and prints the results.

`command.py` shows how to add a command.
"""
