"""Finding the vector for a sentence: the pure fit, and the engine that runs it for many."""
