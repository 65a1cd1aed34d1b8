"""Fitting the vector of one sentence. Start with `algorithm.py`, which holds the whole method."""
