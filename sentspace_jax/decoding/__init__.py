"""From a vector to a text: beam search, sampling, and the verdict on whether a text came back.

The decoders here handle one vector, and the engine runs them in batches.
"""
