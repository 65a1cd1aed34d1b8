"""Loads a transformer from a GGUF file, so that it computes what llama.cpp computes with that file.

The weights are unpacked into the same `Transformer` that serves Hugging Face's checkpoints. Where
llama.cpp and `transformers` differ, this package follows llama.cpp.

    loading.py         The entry point.
    header.py          Opens a model's one or several files, and checks what they hold.
    families.py        What each of llama.cpp's architectures fixes, and the tensors' names.
    settings.py        From the metadata to an `Architecture`.
    rounding.py        The margin that covers llama.cpp's rounding of activations.
    tokenizer.py       From the metadata to the content of a tokenizer.json.
    pre_tokenizers.py  The patterns by which llama.cpp splits a text into words.
"""
