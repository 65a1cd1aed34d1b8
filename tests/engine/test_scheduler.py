"""The scheduler and its layout, on tables that only count."""

import dataclasses
import functools

import numpy as np
from hypothesis import given, strategies as st

from sentspace_jax.engine.layout import Layout, table_width
from sentspace_jax.engine.plan import make_plan
from sentspace_jax.engine.scheduler import Occupancy, schedule
from tests.helpers import PositionModel


@dataclasses.dataclass
class Fit:
    index: int
    length: int
    steps_left: int
    failures_left: int


class CountingTable:
    """Refuses any call that the real one could not serve."""

    def __init__(self, layout, fits, work):
        self.layout, self.fits, self.work = layout, fits, work
        self.held = [[] for _ in range(layout.plan.row_shards)]

    def admit(self, shares):
        for held, share in zip(self.held, shares, strict=True):
            held += [self.fits[index] for index in share]
            held.sort(key=lambda fit: -fit.length)
            assert len(share) <= self.layout.arrivals and len(held) <= self.layout.slots

    def search(self, shape, visit):
        steps = [0] * len(self.held)
        for device, held in enumerate(self.held):
            while steps[device] < visit.steps[device]:
                searching = [fit for fit in held if fit.steps_left]
                if len(searching) < (visit.fewest_rows[device] if steps[device] else 1):
                    break
                assert searching[0].length <= shape.positions
                room = shape.size
                for fit in searching[: shape.rows]:
                    room -= fit.length
                    if room < 0:
                        break
                    fit.steps_left -= 1
                steps[device] += 1
                self.work.append(shape.size)
        assert shape.rows <= self.layout.slots and shape.rows % (shape.lanes or 1) == 0
        assert any(steps)
        return self.occupancy(steps)

    def verify(self, shape, reuses):
        rows, max_tokens, _ = shape
        done = []
        for held in self.held:
            for fit in [fit for fit in held if not fit.steps_left][:rows]:
                assert fit.length - 1 <= max_tokens
                fit.steps_left, fit.failures_left = 2, fit.failures_left - 1
                if fit.failures_left < 0:
                    held.remove(fit)
                    done.append(fit.index)
        return self.occupancy([0] * len(self.held)), done

    def occupancy(self, steps):
        counts = []
        for held, made in zip(self.held, steps, strict=True):
            searching = [fit.length for fit in held if fit.steps_left]
            limits = [fit.length - 1 for fit in held if not fit.steps_left]
            counts.append(
                (len(searching), max([0, *searching]), len(limits), 0, max([0, *limits]), made)
            )
        return Occupancy(*np.array(counts).T)


@functools.cache
def plan_for(platform):
    return make_plan(PositionModel(), 60, platform=platform)


def run(jobs, platform, devices=1, beam=1, pooled=False, **settings):
    """The indices in the order that they finish, and the size of each evaluation."""
    plan = plan_for(platform)
    plan = dataclasses.replace(plan, devices=plan.devices[:1] * devices, **settings)
    fits, work = [Fit(index, *job) for index, job in enumerate(jobs)], []
    lengths = [fit.length for fit in fits]
    width = table_width(max(lengths), 300)
    sizes = {"width": width, "slot_bytes": 1000, "max_tokens": 300}
    layout = Layout(plan, lengths, beam=beam, pooled=pooled, **sizes)
    tables = [CountingTable(layout, fits, work) for _ in range(plan.streams)]
    return [index for done in schedule(lengths, layout, tables) for index in done or ()], work


@given(
    st.lists(st.tuples(st.integers(1, 301), st.integers(1, 150), st.integers(0, 2)), min_size=1),
    st.sampled_from(["cpu", "gpu"]),
    st.fixed_dictionaries(
        {
            "devices": st.integers(1, 4),
            "beam": st.integers(1, 40),
            "pooled": st.booleans(),
            "packing": st.booleans(),
            "skip_padding": st.booleans(),
            "streams": st.integers(1, 3),
            "batch_size": st.none() | st.integers(1, 9),
            "evaluations_per_visit": st.integers(1, 40),
            "memory": st.sampled_from([1, 10**5, 10**10]),
        }
    ),
)
def test_every_sentence_finishes_once_and_in_the_same_order_each_time(jobs, platform, settings):
    order = run(jobs, platform, **settings)[0]
    assert sorted(order) == list(range(len(jobs)))
    assert run(jobs, platform, **settings)[0] == order


def test_short_texts_are_not_padded_to_a_long_one_on_an_accelerator():
    jobs = [(250, 20, 0)] * 3 + [(30, 20, 0)] * 4000
    work = run(jobs, "gpu", batch_positions=8192)[1]
    assert sum(work) < 1.5 * sum(length * steps for length, steps, _ in jobs)


def test_a_batch_stays_full_however_quickly_its_fits_end():
    jobs = [(32, 2 + index % 3, 0) for index in range(5000)]
    work = run(jobs, "gpu", batch_size=64)[1]
    assert sum(work) < 1.1 * sum(length * steps for length, steps, _ in jobs)


def shapes(lengths, **settings):
    plan = dataclasses.replace(plan_for("cpu"), **settings)
    return Layout(plan, lengths, width=257, slot_bytes=1000, beam=1, max_tokens=256).shapes


def test_single_sentences_share_a_program_and_only_much_padding_earns_another():
    assert shapes([3]) == shapes([64]) != shapes([65])
    jobs = [3], [3, 3], [65]
    assert [shapes(job, compile_cost=0)[0].positions for job in jobs] == [64, 8, 96]
    assert [one.positions for one in shapes([20] * 20 + [50] * 20)] == [64]
    assert [one.positions for one in shapes([20] * 2000 + [50] * 20)] == [24, 64]


def test_a_stubborn_single_sentence_leaves_its_padding_behind():
    work = run([(7, 150, 0)], "cpu", narrow_after=24)[1]
    assert (work[0], work[-1]) == (64, 8)
    assert set(run([(7, 150, 0)], "cpu", narrow_after=24, skip_padding=True)[1]) == {64}


def test_packed_jobs_of_any_lengths_share_one_program():
    [one], [other] = (shapes(job, packing=True) for job in ([5] * 200, [9, 128, 40] * 9))
    assert one == other and one.lanes
    assert shapes([5] * 200 + [200], packing=True)[0] == one
