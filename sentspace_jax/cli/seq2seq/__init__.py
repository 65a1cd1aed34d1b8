"""Train and use an encoder-decoder, whose decoder is trained with it or frozen."""

from sentspace_jax.cli.seq2seq import score, states, train, translate

COMMANDS = {"train": train, "translate": translate, "score": score, "states": states}
