"""The words that version-1 files hold, or are named by. They never change.

A journal resumes only under an equal description of its recipe, and a sweep's chunk is named by a
hash of that description's JSON, so the keys' order and the numbers' types count too.
"""

_MARGIN = {"objective": "Margin", "objective.lead": 1.0, "objective.temperature": 0.25}
_LIKELIHOOD = {"objective": "Likelihood"}
_POLYAK = {
    "solver": "Polyak",
    "solver.share": 0.5,
    "solver.longest_step": 3.0,
    "solver.momentum": 0.8,
    "solver.forgetting": 0.1,
    "solver.boldness": 0.0,
}
_ADAM = {
    "solver": "Adam",
    "solver.learning_rate": 0.1,
    "solver.b1": 0.9,
    "solver.b2": 0.999,
    "solver.weight_decay": 0.0,
}
_CG = {"solver": "ConjugateGradient", "solver.tolerance": 1e-5}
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
_WIDE = {"objective.lead": 1.5, "objective.temperature": 0.5, "solver.share": 0.35}
_WIDE |= {"beam": 5, "handicap": 2.0}
_COSTLY = {"shortlist": 1024, "round_length": 12}
_AT_THE_START = _COSTLY | {"solver.longest_step": 1.5}
_PAPER = _REST | {"beam": 5, "steps": 10_000, "early_stop": False}
_PAPER |= {"precondition": False, "shortlist": 0}

# A transformer's site or None for an LSTM, the options of `make_recipe`, and the description.
RECIPES = [
    (None, {}, _FAST),
    (None, {"beam": 5}, _FAST | _WIDE),
    ("block:1", {}, _FAST | _COSTLY | {"solver.share": 0.45, "solver.boldness": 1.0}),
    ("block:1", {"beam": 5}, _FAST | _COSTLY | _WIDE),
    ("first:1", {}, _FAST | _AT_THE_START),
    ("prefix:2", {}, _FAST | _AT_THE_START),
    ("prefix:2", {"beam": 5}, _FAST | _AT_THE_START | _WIDE),
    (None, {"recipe": "paper"}, _LIKELIHOOD | _CG | _PAPER),
    ("block:1", {"recipe": "paper"}, _LIKELIHOOD | _CG | _PAPER),
    (None, {"solver": "adam"}, _MARGIN | _ADAM | _REST),
    (None, {"recipe": "paper", "solver": "adam"}, _LIKELIHOOD | _ADAM | _PAPER),
    (None, {"noise": 0.5}, _FAST | {"norm_penalty": 0.0, "noise": 0.5, "regularizing_steps": 80}),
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
