"""Vectors in the formats of other tools: GGUF control vectors, PEFT adapters and safetensors."""
