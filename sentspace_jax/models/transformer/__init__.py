"""Pretrained decoder-only transformers, as Hugging Face saves them."""
