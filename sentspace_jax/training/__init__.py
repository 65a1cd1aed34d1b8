"""The one trainer, and training a language model with it."""
