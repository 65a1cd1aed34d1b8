"""Keeping apart the compiled code of pytree classes that look alike.

JAX 0.10 takes two dataclasses for the same pytree node if their fields agree. `jax.jit` then
sometimes runs the code that it traced for one class on an instance of the other, with no error.
A function that may be given a user's model, objective or solver therefore needs `jit_by_class`,
or an argument that holds `node_classes` in a static field.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax

from sentspace_jax.base import PyTree

PACKAGE = __name__.partition(".")[0]


def node_classes(tree: PyTree) -> tuple[type, ...]:
    """Returns the class of every container in a pytree, at any depth, in a fixed order."""
    classes = []
    pending: list[Any] = [jax.tree.structure(tree)]
    while pending:
        structure = pending.pop()
        node = structure.node_data()
        if node is not None:
            classes.append(node[0])
            pending += structure.children()
    return tuple(classes)


def are_own(classes: Iterable[type]) -> bool:
    """Tells whether all the classes are Python's or this library's, and so none is a user's."""
    return all(kind.__module__.partition(".")[0] in ("builtins", PACKAGE) for kind in classes)


class JitByClass:
    """A jitted function that is traced again for each set of classes among its arguments."""

    def __init__(self, function: Callable[..., PyTree], options: dict[str, Any]) -> None:
        @functools.lru_cache(maxsize=256)
        def jitted_for(classes: tuple[type, ...]) -> Any:
            # JAX's caches go by a function's identity, so each set of classes gets a new function.
            @functools.wraps(function)
            def copy(*arguments: PyTree, **keywords: Any) -> PyTree:
                return function(*arguments, **keywords)

            return jax.jit(copy, **options)

        self._jitted_for = jitted_for

    def __call__(self, *arguments: PyTree, **keywords: Any) -> Any:
        return self._choose(arguments, keywords)(*arguments, **keywords)

    def trace(self, *arguments: PyTree, **keywords: Any) -> Any:
        """Traces the function for these arguments, as a jitted function's `trace` does."""
        return self._choose(arguments, keywords).trace(*arguments, **keywords)

    def lower(self, *arguments: PyTree, **keywords: Any) -> Any:
        """Lowers the function for these arguments, as a jitted function's `lower` does."""
        return self.trace(*arguments, **keywords).lower()

    def eval_shape(self, *arguments: PyTree, **keywords: Any) -> Any:
        """Returns the shapes of the function's result, and computes nothing."""
        return self._choose(arguments, keywords).eval_shape(*arguments, **keywords)

    def _choose(self, arguments: tuple[PyTree, ...], keywords: dict[str, Any]) -> Any:
        return self._jitted_for(node_classes((arguments, keywords)))


def jit_by_class(function: Callable[..., PyTree], **options: Any) -> JitByClass:
    """Compiles like `jax.jit`, but never runs one class's code on another with the same fields.

    Args:
        function: The function to compile.
        **options: The keyword arguments of `jax.jit`.
    """
    return JitByClass(function, options)
