from hypothesis import given, strategies as st

from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage, build_tree, pack, places_needed
from sentspace_jax.learning.minibatches import FEWEST_STEPS, make_schedule, minibatches


@st.composite
def passages(draw):
    # Three tokens make shared beginnings, equal passages and passages inside others common.
    ids = draw(st.lists(st.integers(0, 2), min_size=2, max_size=7))
    return Passage(tuple(ids), draw(st.integers(1, len(ids) - 1)))


@given(st.lists(passages(), min_size=1, max_size=8), st.integers(0, 3))
def test_each_scored_place_sees_exactly_the_tokens_before_its_target(given_passages, spare):
    tree = build_tree(given_passages, places_needed(given_passages) + spare)
    expected = [
        (passage.ids[:end], passage.ids[end])
        for passage in given_passages
        for end in range(len(passage.ids) - passage.scored, len(passage.ids))
    ]
    found = []
    for place, target in zip(tree.scored_places[: tree.scored_count], tree.targets, strict=False):
        seen = [earlier for earlier in range(place + 1) if tree.ends[earlier] > place]
        assert tree.positions[seen].tolist() == list(range(len(seen)))
        found.append((tuple(tree.inputs[seen]), target))
    assert found == expected


def test_a_common_beginning_takes_its_places_once():
    system = tuple(range(100))
    assert places_needed([Passage((*system, answer, 0), 2) for answer in range(10)]) == 110


@given(st.lists(st.lists(passages(), min_size=1, max_size=2), max_size=12), st.integers(1, 12))
def test_packing_uses_each_group_once_and_overfills_only_a_lane_of_one_group(groups, places):
    lanes = pack(groups, places)
    assert sorted(index for lane in lanes for index in lane) == list(range(len(groups)))
    for lane in lanes:
        needed = places_needed([passage for index in lane for passage in groups[index]])
        assert needed <= places or len(lane) == 1


def items_of(count, length):
    return [Item((Passage((0, *[row + 1] * length), length),)) for row in range(count)]


def test_thousands_of_examples_are_all_read_in_minibatches():
    items = items_of(3000, 20)
    schedule = make_schedule(items, None, seed=3)
    stream = minibatches(items, schedule.example_lanes, seed=3)
    batches = [next(stream) for _ in range(schedule.steps)]
    assert {item for batch in batches for item in batch} == set(items)
    assert max(map(len, batches)) < 100 and FEWEST_STEPS < schedule.steps < 100


def test_a_minibatch_holds_several_long_examples_and_no_more_than_there_are():
    assert len(next(minibatches(items_of(9, 300), 1, seed=0))) == 4
    stream = minibatches(items_of(3, 5), 1, seed=0)
    assert all(len(set(next(stream))) == 3 for _ in range(5))
