"""The `sentspace` command: parsing and printing only. `command.py` shows how to add a command."""
