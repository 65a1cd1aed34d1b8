"""Language models, and their folders on disk."""
