"""The words that version-1 files hold, or are named by. They never change.

A chunk of a sweep and a capacity search are named by a digest of their recipe's JSON, so the keys'
order and the numbers' types count too.
"""

_MARGIN = {"objective": "Margin", "objective.lead": 1.0, "objective.temperature": 0.25}
_POLYAK = {
    "solver": "Polyak",
    "solver.share": 0.5,
    "solver.longest_step": 3.0,
    "solver.momentum": 0.8,
    "solver.forgetting": 0.1,
    "solver.boldness": 0.0,
}
_REST = {
    "beam": 1,
    "steps": 1000,
    "early_stop": True,
    "safe_margin": 0.1,
    "precondition": True,
    "shortlist": 256,
    "handicap": 0.0,
    "round_length": 4,
}
_FAST = _MARGIN | _POLYAK | _REST
_COSTLY = {"shortlist": 1024, "round_length": 12}
_AT_THE_START = _COSTLY | {"solver.longest_step": 1.5}

# By a transformer's site, or None for an LSTM: `fast` as the two builds of 0.1.0 described it.
_SECOND = _MARGIN | _POLYAK | {"solver.share": 2.1, "solver.annealing": 0.28}
_SURROGATE = {"logit_scale": 3.5, "softening": 4.0, "normalization": 1.5}
FAST = [
    (None, _FAST),
    ("block:1", _FAST | _COSTLY | {"solver.share": 0.45, "solver.boldness": 1.0}),
    ("prefix:2", _FAST | _AT_THE_START),
    (
        None,
        _SECOND
        | {"solver.longest_step": 11.0, "solver.momentum": 0.42, "solver.forgetting": 0.08}
        | _REST
        | {"shortlist": 384, "round_length": 6}
        | _SURROGATE,
    ),
    (
        "block:1",
        _SECOND
        | {"solver.longest_step": 20.0, "solver.momentum": 0.35, "solver.forgetting": 0.02}
        | {"solver.annealing": 0.17}
        | _REST
        | _COSTLY
        | {"softening": 1.0, "normalization": 1.5},
    ),
    (
        "prefix:2",
        _SECOND
        | {"solver": "SpaceDilation", "solver.longest_step": 10.0, "solver.momentum": 0.42}
        | {"solver.annealing": 0.1, "solver.contraction": 0.5}
        | _REST
        | _COSTLY
        | _SURROGATE,
    ),
]

# Of the bundled model.
INJECTIONS = [
    {"kind": "identity", "dim": 1024},
    {"kind": "attention", "dim": 2048},
    {
        "kind": "projection",
        "dim": 4,
        "projection_seed": 0,
        "checksum": "7e2837f0eae16af9d01962f7d3734fd22d6102aa903ed27095610bc5e10c802e",
    },
]


def _lstm(layers):
    parts = "bias", "input_kernel", "recurrent_kernel"
    inner = [f"layers-{layer}-{part}" for layer in range(layers) for part in parts]
    return ["embedding", "output_bias", *inner]


def _checkpoint(weights):
    trees = "0-network", "0-optimizer_state-1-mu", "0-optimizer_state-1-nu"
    counters = "0-optimizer_state-1-count", "1-halvings", "1-last_perplexity"
    return {*counters, *(f"{tree}-{name}" for tree in trees for name in weights)}


_ENCODER = [
    "encoder-Embed_0-embedding",
    *(f"encoder-LayerNorm_{number}-{part}" for number in range(4) for part in ("bias", "scale")),
    *(
        f"encoder-OptimizedLSTMCell_{direction}-{part}"
        for direction in range(2)
        for gate in "fgio"
        for part in (f"h{gate}-bias", f"h{gate}-kernel", f"i{gate}-kernel")
    ),
    "encoder-output-bias",
    "encoder-output-kernel",
]
# They follow from the names of fields and Flax modules, and from the order of optax's chain.
CHECKPOINT_KEYS = {
    "model": _checkpoint(_lstm(2)),
    "trained": _checkpoint([*_ENCODER, *(f"decoder-{name}" for name in _lstm(1))]),
    "frozen": _checkpoint(_ENCODER),
}
