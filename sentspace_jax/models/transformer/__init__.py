"""Pretrained transformers of the GPT-2, Llama and GPT-NeoX families."""
