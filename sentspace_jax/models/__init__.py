"""The language models that vectors are fitted through, and the code that loads them.

The networks, and how a vector reaches them:

    lstm.py          The LSTM. `bptt.py` has a gradient for it that skips padding.
    transformer/     Pretrained decoder-only transformers.
    injection.py     The map from a vector z to the offset that a network adds to its state.
    conditioning.py  Logits and log-probabilities of a network, given a vector.
    capabilities.py  The record of what a network can do beyond `base.Model`.
    units.py         Recording and clamping a network's inner units.

Loading:

    loading.py       `load_model`, the entry point for a model of any kind.
    sources.py       Finding a model's files by its name. `hub.py` downloads them.
    gguf/            Reading a transformer from one of llama.cpp's files.
    folder.py        Reading and writing an LSTM's folder. `configs.py` checks its config.json.
"""
