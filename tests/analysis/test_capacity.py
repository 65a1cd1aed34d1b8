import json
import math

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis import capacity
from sentspace_jax.analysis.capacity_search import bisect, grow
from sentspace_jax.analysis.operations import operations_for_prefix, operations_per_position
from tests.helpers import read_rows

TEXT = "Owls do audit."
FAST = capacity.METHODS["fast"]
FAST = FAST._replace(stride=1)


class Trials:
    """Holds up to `most` tokens, for one operation each."""

    first_fit = type("Fit", (), {"z": np.zeros(1)})

    def __init__(self, most, longest):
        self.most, self.longest, self.spent = most, longest, 0

    def fit(self, fit, count, *, until, ending):
        solved = count + ending <= self.most + 1 and self.spent + count <= until
        self.spent = self.spent + count if solved else until
        return fit if solved else None


@pytest.mark.parametrize("most", [0, 1, 7, 40, 99, 100])
def test_new_starts_close_in_on_the_longest_text(most):
    held = bisect(Trials(most, 100), budget=1000)
    assert most / 1.15 <= (held.tokens if held else 0) <= most


@pytest.mark.parametrize(
    ("most", "expected"), [(0, None), (5, 5), (43, 42), (41, 38), (40, 40), (39, 38), (200, 100)]
)
def test_growth_falls_back_when_its_longest_text_cannot_end(most, expected):
    trials = Trials(most, 100)
    held = grow(trials, stride=4, budget=10_000)
    assert (held and held.tokens) == expected and (not held or held.operations <= 10_000)


def test_a_shorter_text_may_spend_on_ending_all_that_its_growth_left():
    class SlowToEnd(Trials):
        def fit(self, fit, count, *, until, ending):
            self.spent += 20 * count * ending
            return super().fit(fit, count, until=until, ending=ending)

    held = grow(SlowToEnd(100, 100), stride=4, budget=1000)
    assert 25 <= held.tokens < 50 and 21 * held.tokens < held.operations <= 1000


def test_a_result_decodes_keeps_to_its_budget_and_counts_bits(tiny_llama):
    space = ss.load(tiny_llama, site="0-2")
    found = capacity.measure_capacity(space, TEXT, FAST, budget=6e8)
    assert found.tokens >= 1 and 0 < found.operations <= 6e8
    held = TEXT[: found.tokens]
    assert space.decode(found.z, max_tokens=len(TEXT)) == [held]
    with_end = -space.score(held).log_prob[0] / math.log(2)
    assert 0 < with_end - found.bits < 2 * math.log2(260)
    assert capacity.measure_capacity(space, TEXT, FAST, budget=1)[:4] == (0, False, 0, None)


def test_operations_count_the_blocks_above_the_site_and_the_readout(tiny_llama):
    network = ss.load(tiny_llama, site=1).model.network
    blocks, readout = 2 * 32 * (32 + 16 + 16 + 32 + 3 * 48), 260 * 32
    plain, short = (
        capacity.METHODS["kuratov"].published,
        ss.make_recipe(model=ss.load(tiny_llama).model),
    )
    assert operations_per_position(network, plain) == 4 * (blocks + readout)
    assert operations_per_position(network, short, 1) == 4 * (blocks + readout) + 2 * readout
    assert operations_for_prefix(network) == 0
    prefixed = ss.load(tiny_llama, site="prefix:5").model.network
    assert operations_for_prefix(prefixed) == 4 * 5 * blocks * 3 / 2


def test_a_second_run_measures_only_what_changed(tiny_llama, tmp_path, monkeypatch):
    calls = []

    def measure(space, text, method, **options):
        calls.append((space.model.site, text))
        return capacity.Capacity(len(text), text == "abc", 64.0, np.zeros(32), 1.0, 2.0)

    monkeypatch.setattr(capacity, "measure_capacity", measure)
    spaces = [ss.load(tiny_llama, site=site) for site in (1, 2)]
    capacity.run_capacity(spaces[:1], [FAST], ["a", "ab"], tmp_path, budget=2e12)
    rows = capacity.run_capacity(spaces, [FAST], ["a", "ab", "abc"], tmp_path, budget=2e12)
    assert calls[2:] == [("block:1", "abc"), *[("block:2", text) for text in ("a", "ab", "abc")]]
    assert rows == read_rows(tmp_path / "rows.jsonl")
    assert "| block:2 | 32 | fast | 2 | 2 | 1, 2, 3+ | 2.00 |" in capacity.format_table(rows)
    for other in ((spaces[:1], [FAST], ["a", "ab", "abc"]), (spaces, [FAST], ["a", "ab", "xyz"])):
        with pytest.raises(ss.InputError, match=r"holds another job.*--overwrite"):
            capacity.run_capacity(*other, tmp_path, budget=2e12)
    assert rows == read_rows(tmp_path / "rows.jsonl") and len(calls) == 6
    assert {row["model"] for row in rows} == {tiny_llama.name}
    for path in tmp_path.glob("*.json"):
        assert json.loads(path.read_text())["recipe"]["solver"] == "Polyak"
        path.write_bytes(path.read_bytes()[:20])
    [row] = capacity.run_capacity(spaces[:1], [FAST], ["a"], tmp_path, budget=2e12, overwrite=True)
    assert row["tokens"] == 1 and calls[6:] == [("block:1", "a")]


def test_only_a_published_recipe_takes_a_rate():
    solver = capacity.Method.parse("kuratov@0.5").published.solver
    assert (solver.learning_rate, solver.b2, solver.weight_decay) == (0.5, 0.9, 0.01)
    for text in ("fast@1", "kuratov@x", "kuratov@0", "other"):
        with pytest.raises(ss.InputError):
            capacity.Method.parse(text)
