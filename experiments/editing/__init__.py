"""Launchers that measure whether vectors can be used to edit and to compare sentences."""
