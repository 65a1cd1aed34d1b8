"""Pretrained decoder-only transformers, read from the files that Hugging Face saves.

One implementation serves every supported family. A family differs only in its settings and in the
names of its tensors.

The network:

    network.py         `Transformer`, which follows `base.Model`.
    blocks.py          One block: attention, the MLP and the norms.
    architecture.py    The settings that are not weights.
    sites.py           The places where the offset can be added.
    readout.py         Logits that are capped, or whose weights are in bfloat16.
    activations.py     The activation functions.
    products.py        Fast products with one block of the stacked weights.

From config.json to an `Architecture`:

    families.py        How each `model_type` spells its settings and tensors.
    multimodal.py      The language model's settings, in a model that also takes images.
    settings.py        The reader, which uses `config.py`, `layers.py` and `rotary.py`.

From a checkpoint to a `LanguageModel`:

    checkpoint.py      The entry point, which also computes the fingerprint.
    files.py           Which file holds each tensor.
    tensor_names.py    Which tensors are the language model's, under any prefix.
    weights.py         The shapes of the weights, and filling them in.
    memory.py          The choice between float32 and bfloat16.
    special_tokens.py  The start and end tokens.
    signature.py       A hash by which other libraries' copies of the weights are recognised.
    synthetic.py       Random weights, for tests and benchmarks.
"""
