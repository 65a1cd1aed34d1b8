"""Minimisers that take one evaluation a step. They know nothing about text."""
