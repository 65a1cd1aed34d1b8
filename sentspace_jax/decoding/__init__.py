"""Finding the sentence for a vector."""
