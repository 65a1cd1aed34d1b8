"""Studies that are built on a sentence space, with one module or subpackage for each.

- `sweep` and `recoverability` measure how many sentences are recovered over a grid of settings.
- `capacity` measures how long a text one vector can hold.
- `editing` interpolates between vectors, moves them along a direction and finds their neighbours.
- `steering` reads steering vectors from a model's activations, as a baseline for fitted vectors.
- `learning_figure` draws the report of a learned steering vector.
- `neurons` finds the units that track a property of the tokens, and shows them in HTML pages.
- `tokens` gives the margin, the best rival and the surprisal of each token of a text.
- `agreement` tests whether a model prefers the grammatical sentence of a minimal pair.
- `paraphrases` tests whether an encoder places paraphrases close together.

Each is imported on first use, because some need optional packages.
"""

import lazy_loader

_PUBLIC = [
    "agreement",
    "capacity",
    "editing",
    "learning_figure",
    "neurons",
    "paraphrases",
    "recoverability",
    "steering",
    "sweep",
    "tokens",
]
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=_PUBLIC)
