"""Jitted functions that a later process can run without tracing them again.

JAX's persistent cache finds a compiled program by its traced text. It saves the compiling, but
every process must still trace, which is a large part of a short run. So the library's own programs
are also kept as StableHLO, by `jax.export`, under a digest of everything that decides their text.

A program is not kept if it involves a user's class or function, since that code could change
without changing the digest.
"""

import contextlib
import functools
import hashlib
import importlib
import itertools
import platform
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.export
import numpy as np
from jax.sharding import Mesh

from sentspace_jax.base import PyTree
from sentspace_jax.engine.cache.compilation import active_cache
from sentspace_jax.engine.cache.shapes import shapes_from_json, shapes_of, shapes_to_json
from sentspace_jax.jax_utils.classes import PACKAGE, JitByClass, are_own, jit_by_class, node_classes
from sentspace_jax.jax_utils.compiling import compiler_options

# A kept program is valid only for the source that traced it. The source is hashed on import, since
# its files may be edited or upgraded while the process runs.
_SOURCE_FILES = sorted(Path(__file__).parents[2].rglob("*.py"))
_SOURCE = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCE_FILES)).hexdigest()
# The libraries whose versions, and the settings of JAX whose values, can change a traced program.
_TRACED_WITH = "jax", "jaxlib", "flax", "optax", "numpy"
_SETTINGS = "enable_x64", "default_matmul_precision", "default_prng_impl", "threefry_partitionable"
# Tracing holds the GIL. If programs take turns, the first can compile while the next is traced.
_TRACING = threading.Lock()


class Program:
    """A jitted function whose traced text is kept in the cache, where that is possible.

    Args:
        function: The function to compile. It takes only positional arguments.
        name: A name from `describe_call`. Together with the arguments' shapes, it must determine
            what `function` does.
        mesh: The devices that the function runs on.
        effort: How hard a CPU's compiler works, from `NO_EFFORT` to `FULL_EFFORT`.
        **options: The keyword arguments of `jax.jit`.
    """

    def __init__(
        self, function: Callable[..., PyTree], name: str, mesh: Mesh, effort: int, **options: Any
    ) -> None:
        self._function = function
        self._name = name
        self._devices = list(mesh.devices.flat)
        self._effort = effort
        self._options = options
        self._loaded: dict[str, Any] = {}
        self._loading = threading.Lock()

    def __call__(self, *arguments: PyTree) -> PyTree:
        return (self.load(*arguments) or self.jitted)(*arguments)

    @functools.cached_property
    def jitted(self) -> JitByClass:
        """The plain jitted function, which runs when the program cannot be kept."""
        return jit_by_class(self._function, **self._jit_options())

    def load(self, *arguments: PyTree) -> Any:
        """Gets the program ready for arguments like these, without running it.

        Args:
            *arguments: The function's arguments, or only their shapes.

        Returns:
            The compiled executable, or None if this program cannot be kept in the cache.
        """
        device = self._devices[0]
        # An export is for the default platform, and for a fixed number of devices.
        is_simple = len(self._devices) == 1 and device.platform == jax.default_backend()
        is_debugging = _setting("disable_jit") or _setting("debug_nans")
        if not is_simple or is_debugging or jax.process_count() > 1:
            return None
        digest = _digest(f"{self._name} on {device.platform} {device.device_kind}", arguments)
        if digest is None:
            return None
        with self._loading:
            if digest not in self._loaded:
                self._loaded[digest] = self._compile(f"{digest}-program", arguments)
            return self._loaded[digest]

    def _jit_options(self) -> dict[str, Any]:
        chosen = compiler_options(self._devices[0].platform, self._effort)
        return {"compiler_options": chosen, **self._options}

    def _compile(self, entry: str, arguments: tuple[PyTree, ...]) -> Any:
        """Compiles the export that the cache holds as `entry`, which is first made if missing."""
        # Even a new export is compiled from its serialised bytes. The next run then compiles
        # exactly the same text, and finds the result in JAX's cache.
        content = _read_or_make(entry, lambda: _export(self._function, arguments))
        if content is None:
            return None
        shapes, _, serialized = content.partition(b"\n")
        structure = jax.tree.structure(shapes_from_json(shapes))
        exported = jax.export.deserialize(bytearray(serialized))

        def program(*arguments: PyTree) -> PyTree:
            return jax.tree.unflatten(structure, exported.call(*jax.tree.leaves(arguments)))

        # Machines with different processors may share a home folder, but must not share machine
        # code. The function's name is part of the key in JAX's cache, so it keeps them apart.
        program.__name__ = f"program_for_{_processor()}"
        jitted = jax.jit(program, **self._jit_options())
        with _TRACING:
            lowered = jitted.lower(*arguments)
        return lowered.compile()


def result_shapes(function: Callable[..., PyTree], *arguments: PyTree, **static: Any) -> PyTree:
    """Returns the shapes of a function's result, as `jax.eval_shape` does, but through the cache.

    Args:
        function: One of the library's top-level functions.
        *arguments: Its array arguments, or only their shapes.
        **static: Its static arguments.
    """

    def trace() -> PyTree:
        return shapes_of(_with_static(function, *static).eval_shape(*arguments, **static))

    digest = _digest(describe_call(function, static), arguments)
    if digest is None:
        return trace()
    content = _read_or_make(f"{digest}-shapes", lambda: shapes_to_json(trace()))
    return trace() if content is None else shapes_from_json(content)


def describe_call(function: Callable[..., Any], static: Mapping[str, Any]) -> str:
    """Names a top-level function with its static arguments, for a `Program`."""
    return f"{function.__module__}.{function.__qualname__} {static}"


@functools.cache  # so that later jobs do not trace it again
def _with_static(function: Callable[..., PyTree], *names: str) -> JitByClass:
    return jit_by_class(function, static_argnames=names)


def _export(function: Callable[..., PyTree], arguments: tuple[PyTree, ...]) -> bytes:
    """Traces a function into a cache entry: a line of its result's shapes, and then its StableHLO.

    The export takes and returns flat lists, since `jax.export` knows none of our classes.
    """
    leaves, structure = jax.tree.flatten(arguments)
    shapes = []

    def flat(*leaves: jax.Array) -> list[jax.Array]:
        result = jax.tree.map(jax.numpy.asarray, function(*jax.tree.unflatten(structure, leaves)))
        shapes.append(shapes_of(result))
        return jax.tree.leaves(result)

    with _TRACING:
        exported = jax.export.export(jax.jit(flat))(*map(_without_device, leaves))
    return shapes_to_json(shapes[0]) + b"\n" + exported.serialize()


def _without_device(leaf: Any) -> Any:
    """Replaces an array with its shape and type, so that an export is not tied to one device."""
    if not isinstance(leaf, jax.Array | jax.ShapeDtypeStruct):
        return leaf
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, weak_type=getattr(leaf, "weak_type", False))


def _read_or_make(entry: str, make: Callable[[], bytes]) -> bytes | None:
    """Returns an entry of the cache, and calls `make` to write it if it is missing.

    The result is None if the cache is off, or if the entry cannot be made.
    """
    cache = active_cache()
    if cache is None:
        return None
    content = cache.read(entry)
    if content is None:
        try:
            content = make()
        except (ValueError, NotImplementedError):
            # Not every operation can be exported. A real fault shows again under plain `jax.jit`.
            return None
        cache.write(entry, content)
    return content


def _digest(name: str, arguments: tuple[PyTree, ...]) -> str | None:
    """Digests all that decides a call's traced text, or returns None if it must not be kept."""
    # A user's code may have changed since the last run, with nothing here to show it.
    is_own = name.startswith(f"{PACKAGE}.") and are_own(node_classes(arguments))
    if not is_own or active_cache() is None:
        return None
    leaves, structure = jax.tree.flatten(arguments)
    call = f"{name} of {structure}"
    if " at 0x" in call:  # a static field holds an object that is known only by its address
        return None
    types = [
        (np.shape(leaf), getattr(leaf, "dtype", type(leaf)), getattr(leaf, "weak_type", False))
        for leaf in leaves
    ]
    settings = [_setting(setting) for setting in _SETTINGS]
    return hashlib.sha256(repr((call, types, settings, _installation())).encode()).hexdigest()


def _setting(name: str) -> Any:
    return getattr(jax.config, f"jax_{name}")


@functools.cache
def _installation() -> tuple[str, ...]:
    """Identifies this library's source, and the versions of the libraries that trace it."""
    return _SOURCE, *(importlib.import_module(name).__version__ for name in _TRACED_WITH)


@functools.cache
def _processor() -> str:
    """Digests the kind of processor, or where that is unknown, the host's name."""
    description = platform.node()
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        first_core = itertools.takewhile(str.strip, lines)
        fields = "model", "flags", "Features", "CPU part"
        description = "".join(line for line in first_core if line.startswith(fields))
    return hashlib.sha256(description.encode()).hexdigest()[:12]
