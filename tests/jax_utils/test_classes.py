"""Classes with the same fields, which JAX takes for one another, each run their own code."""

import jax
import numpy as np
from flax import struct

from sentspace_jax.engine.cache import programs
from sentspace_jax.jax_utils.classes import jit_by_class, node_classes
from sentspace_jax.jax_utils.compiling import NO_EFFORT
from sentspace_jax.jax_utils.devices import row_mesh

# Plain `jax.jit` confuses about one in ten of so many classes.
COUNT = 60


def repeating(count):
    class Repeat(struct.PyTreeNode):
        value: float

        def __call__(self):
            return jax.numpy.full(count, self.value)

    return Repeat(np.float32(1))


def apply(tree):
    return tree["inner"][0]()


def test_each_class_is_traced_for_itself_at_any_depth():
    jitted = jit_by_class(apply)
    program = programs.Program(apply, "apply", row_mesh(jax.devices()[:1]), NO_EFFORT)
    for count in range(COUNT):
        tree = {"inner": [repeating(count)]}
        assert jitted.eval_shape(tree).shape == (count,)
        assert programs.result_shapes(apply, tree).shape == (count,)
        assert program(tree).shape == (count,)


def test_a_class_is_traced_once():
    jitted, part = jit_by_class(lambda part: part()), repeating(2)
    jitted(part)
    with jax.no_tracing(True):
        assert jitted(part.replace(value=np.float32(3))).tolist() == [3, 3]


def test_leaves_are_no_containers():
    part = repeating(1)
    assert node_classes([part, 1.0]) == node_classes([part, np.ones(2)]) == (list, type(part))
