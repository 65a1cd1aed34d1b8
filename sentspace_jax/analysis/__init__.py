"""Experiments on top of the facade."""
