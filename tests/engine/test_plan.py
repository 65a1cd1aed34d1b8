import math

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.cli.main import main
from sentspace_jax.engine.plan import SETTINGS, make_plan
from sentspace_jax.jax_utils import devices
from sentspace_jax.models.transformer.synthetic import GPT2
from sentspace_jax.models.transformer.weights import abstract_transformer
from tests.helpers import digit_model

NETWORK = abstract_transformer(GPT2)
# Keys and values, for 12 blocks of width 768, in float32.
CACHE = 2 * 12 * 768 * 4


@pytest.mark.parametrize("batch_size", [None, 4096])
def test_decoding_fits_its_key_value_cache_in_the_memory(batch_size):
    plan = make_plan(NETWORK, 768, platform="gpu", memory=16 * 10**9, batch_size=batch_size)
    assert plan.footprint.cache == CACHE
    for beam, max_tokens in (1, 256), (5, 64), (5, 1023):
        held = plan.streams * plan.decode_rows(beam, max_tokens, math.inf) * beam
        assert plan.memory / 16 < held * max_tokens * CACHE < plan.memory / 2


def test_fitting_shrinks_with_the_memory():
    small, large = (make_plan(NETWORK, 768, platform="gpu", memory=n * 10**9) for n in (4, 32))
    logits = small.streams * small.fit_rows(32, math.inf) * 32 * GPT2.vocab_size * 4
    assert small.memory / 64 < logits < small.memory / 8
    assert large.fit_rows(32, math.inf) >= 8 * small.fit_rows(32, math.inf)


def test_decoding_and_scoring_take_the_batch_size(monkeypatch):
    rows, split = [], devices.split_rows
    monkeypatch.setattr(
        devices, "split_rows", lambda batch, mesh: rows.append(len(batch[0])) or split(batch, mesh)
    )
    space = ss.load(digit_model(), plan={"batch_size": 3})
    space.decode(np.zeros((7, 60)))
    space.score(["01"] * 7)
    assert rows == [3] * 6


def test_a_plan_prints_every_setting_and_an_override_leaves_the_space_as_it_was(bundled):
    other = bundled.with_plan(platform="tpu").with_plan(streams=3)
    assert (other.plan.precision, other.plan.streams) == ("tensorfloat32", 3)
    assert bundled.plan.precision == "highest" and other.model.network is bundled.model.network
    printed = dict(line.split(maxsplit=1) for line in str(other.plan).splitlines())
    assert printed.keys() >= set(SETTINGS) and printed["streams"] == "3"


def test_the_command_shows_the_plan_that_its_flags_made(capsys):
    flags = ["--plan", "memory=8e9, coarse-shapes=True", "--batch-size", "2", "--show-plan"]
    assert main(["score", "--text", "A.", *flags]) == 0
    shown = dict(line.split()[:2] for line in capsys.readouterr().err.splitlines() if " " in line)
    assert [shown[name] for name in ("memory", "coarse_shapes", "batch_size")] == [
        "8,000,000,000",
        "True",
        "2",
    ]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("streams", "takes NAME=VALUE"),
        ("stream=2", "must be one of platform, devices"),
        ("streams=0", "streams must be at least 1"),
        ("memory=lots", "memory must be"),
        ("devices=99", "devices must be at most"),
        ("devices=all", "devices must be"),
        ("coarse_shapes=1", "true or false"),
        ("shard_weights=true", "only a transformer's weights"),
        ("weight_dtype=bfloat16", "only a transformer's weights can be bfloat16"),
        ("weight_dtype=float16", "weight_dtype must be one of float32, bfloat16"),
        ("keep_precomputed=true", "declares costly"),
    ],
)
def test_a_bad_setting_is_named(setting, message, capsys):
    assert main(["recover", "--text", "A.", "--plan", setting]) == 2
    assert message in capsys.readouterr().err
