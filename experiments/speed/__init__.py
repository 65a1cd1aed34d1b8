"""Launchers that measure time and memory, and the baselines that they compare with."""
