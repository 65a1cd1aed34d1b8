"""Writes fitted vectors in the formats of other tools.

The formats are GGUF control vectors for llama.cpp, prompt-tuning adapters for PEFT, and plain
safetensors. `exporting.export_vectors` is the entry point.
"""
