"""What can be learned with a sentence space: sweeps, capacity, editing, units and minimal pairs."""

import lazy_loader

_PUBLIC = [
    "agreement",
    "capacity",
    "editing",
    "neurons",
    "paraphrases",
    "recoverability",
    "steering",
    "sweep",
]
__getattr__, __dir__, _ = lazy_loader.attach(__name__, submodules=_PUBLIC)
