"""Minimisers that follow the `base.Solver` protocol. They know nothing about text.

A solver never calls the loss. It is given the value and the gradient at the point that it last
asked for, and it answers with the next point. Every step therefore takes exactly one evaluation,
and the fits in a batch never wait for one another.
"""
