"""The engine on four devices, in a process that has them."""

import subprocess
import sys

import pytest

from tests.helpers import cpu_environment

PREAMBLE = """
import itertools, sys
import jax, numpy as np
import sentspace_jax as ss
from sentspace_jax.engine.handle import Slots
from tests.helpers import digit_model
"""
SPLIT_ROWS = """
seen, call = [], Slots._call
def watched(slots, function, *operands, **sizes):
    report = call(slots, function, *operands, **sizes)
    assert len({shard.index[0].start for shard in slots._table.row.addressable_shards}) == 4
    if function.__name__ == "search":
        seen.append(report.steps)
    return report
Slots._call = watched
texts = ["".join(digits) for n in (1, 2, 3) for digits in itertools.product("0123", repeat=n)]
space = ss.load(digit_model(), plan={"platform": "gpu", "batch_size": 6})
vectors = space.encode(texts)
assert vectors.recovered.all() and space.decode(vectors) == texts
assert np.shape(seen)[1] == 4 and np.sum(seen, axis=0).min() > 0
"""
SPLIT_WEIGHTS = """
space = ss.load(sys.argv[1], site="0-2", plan={"shard_weights": True})
vectors = space.encode(["H", "é"], max_tokens=9)
assert vectors.recovered.all() and space.decode(vectors) == ["H", "é"]
used = space.engine(ss.make_recipe(), 9).problem().network
assert used.embedding is space.model.network.embedding
assert used.embedding.addressable_shards[0].data.size == used.embedding.size // 4
assert ss.load_for(vectors, plan={"devices": 1}).decode(vectors) == ["H", "é"]
"""


@pytest.mark.parametrize("script", [SPLIT_ROWS, SPLIT_WEIGHTS], ids=["rows", "weights"])
def test_every_device_takes_its_share(script, tiny_llama, pytestconfig):
    command = [sys.executable, "-c", PREAMBLE + script, tiny_llama]
    options = {"env": cpu_environment(4), "cwd": pytestconfig.rootpath, "timeout": 600}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
