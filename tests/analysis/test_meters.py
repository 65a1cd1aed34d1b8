import jax

from sentspace_jax.analysis.meters import covered, measure


def test_compiling_counts_for_the_blocks_around_it_and_no_others():
    first, second = jax.jit(lambda x: x + 1), jax.jit(lambda x: x * 2)
    with measure() as outer:
        with measure() as cold:
            first(1.0)
        with measure() as warm:
            first(1.0)
        second(1.0)
    assert outer.compile_seconds > cold.compile_seconds > warm.compile_seconds == 0


def test_spans_that_overlap_count_once():
    assert covered([(5, 6), (0, 3), (1, 2), (2.5, 4)]) == 5
