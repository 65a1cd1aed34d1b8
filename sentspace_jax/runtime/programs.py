"""Jitted functions that a later process can run without tracing them again.

JAX's cache knows a program by its traced text, and tracing takes longer than a short fit. So the
library's own programs are kept under a digest of all that decides that text.
"""

import contextlib
import functools
import hashlib
import importlib
import itertools
import math
import pickle
import platform
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable, Mapping
from os import environ
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax._src.config import persistent_cache_min_compile_time_secs
from jax.experimental import serialize_executable
from jax.sharding import Mesh

from sentspace_jax.base import PyTree
from sentspace_jax.runtime.compilation_cache import cache_folder

NO_EFFORT, LIGHT_EFFORT, FULL_EFFORT = range(3)
"""Of a CPU's compiler. Each compiles in about half the time of the next, and runs more slowly."""

_PACKAGE = Path(__file__).parents[1]
# Read at once, since the files may be edited or upgraded under a running process.
_SOURCE = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_PACKAGE.rglob("*.py"))))).hexdigest()
_TRACED_WITH = "jax", "jaxlib", "flax", "optax", "numpy"
_SETTINGS = "enable_x64", "default_matmul_precision", "default_prng_impl", "threefry_partitionable"
# Tracing holds the GIL. In turn, the first program can compile while the next is traced.
_TRACING = threading.Lock()


class Program:
    """`jax.jit(function, **options)` on a `mesh`. Its `name` is from `describe_call`."""

    def __init__(
        self, function: Callable[..., PyTree], name: str, mesh: Mesh, effort: int, **options: Any
    ) -> None:
        def stored(*arguments: PyTree) -> PyTree:  # JAX's cache has no program of this name
            return function(*arguments)

        self._name, self._devices = f"{name} at effort {effort}", [*mesh.devices.flat]
        self._functions, self._effort, self._options = (function, stored), effort, options
        self._loaded: dict[Path, Any] = {}
        self._loading = threading.Lock()

    def __call__(self, *arguments: PyTree) -> PyTree:
        return (self.load(*arguments) or self.jitted)(*arguments)

    @functools.cached_property
    def jitted(self) -> Any:
        """What runs when the program cannot be kept."""
        return self._jit(self._functions[0])

    def load(self, *arguments: PyTree) -> Any:
        """The executable for such arrays, from the cache or into it. None if it cannot be kept."""
        debugging = _setting("disable_jit") or _setting("debug_nans")
        if len(self._devices) > 1 or jax.process_count() > 1 or debugging:
            return None
        [device] = self._devices
        place = device, device.device_kind, device.client.platform_version
        if not (path := _entry(f"{self._name} on {place}", arguments)):
            return None
        with self._loading:
            if path not in self._loaded:
                self._loaded[path] = self._restore(path) or self._compile(arguments, path)
            return self._loaded[path]

    def _jit(self, function: Callable[..., PyTree]) -> Any:
        chosen = compiler_options(self._devices[0].platform, self._effort)
        return jax.jit(function, compiler_options=chosen, **self._options)

    def _restore(self, path: Path) -> Any:
        if kept := _read(path):
            code, takes, gives = kept
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                client = self._devices[0].client
                return serialize_executable.deserialize_and_load(
                    code, takes, gives, backend=client, execution_devices=self._devices
                )
        return None

    def _compile(self, arguments: PyTree, path: Path) -> Any:
        # It stays out of JAX's cache, because what a CPU loads from there cannot be saved again.
        with persistent_cache_min_compile_time_secs(math.inf):
            with _TRACING:
                lowered = self._jit(self._functions[1]).lower(*arguments)
            compiled = lowered.compile()
        with contextlib.suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
            _write(path, serialize_executable.serialize(compiled))  # not every backend can
        return compiled


def result_shapes(function: Callable[..., PyTree], *arguments: PyTree, **static: Any) -> PyTree:
    """`jax.eval_shape` of one of the library's top-level functions, kept as a program is."""
    path = _entry(describe_call(function, static), arguments)
    if not (shapes := path and _read(path)):
        traced = _with_static(function, *static).eval_shape(*arguments, **static)
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), traced)
        if path:
            _write(path, shapes)
    return shapes


@functools.cache  # so that later jobs do not trace it again
def _with_static(function: Callable[..., PyTree], *names: str) -> Any:
    return jax.jit(function, static_argnames=names)


def describe_call(function: Callable[..., Any], static: Mapping[str, Any]) -> str:
    """A `Program`'s name, for a top-level function. Only the library's own are ever kept."""
    return f"{function.__module__}.{function.__qualname__} {static}"


def _entry(name: str, arguments: PyTree) -> Path | None:
    leaves, structure = jax.tree.flatten(arguments)
    if not (
        name.startswith(f"{_PACKAGE.name}.") and (folder := cache_folder()) and _is_own(structure)
    ):
        return None
    types = [
        (np.shape(leaf), getattr(leaf, "dtype", type(leaf)), getattr(leaf, "weak_type", False))
        for leaf in leaves
    ]
    content = name, structure, types, [*map(_setting, _SETTINGS)], _installation()
    return folder / f"{hashlib.sha256(repr(content).encode()).hexdigest()}-program"


def _setting(name: str) -> Any:
    return getattr(jax.config, f"jax_{name}")


def _read(path: Path) -> Any:
    with contextlib.suppress(OSError, zlib.error):  # zlib's checksum finds any damage
        return pickle.loads(zlib.decompress(path.read_bytes()))
    return None


def _write(path: Path, content: object) -> None:
    with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as private:
        Path(private, path.name).write_bytes(zlib.compress(pickle.dumps(content), 1))
        Path(private, path.name).replace(path)


@functools.lru_cache(maxsize=256)
def _is_own(structure: Any) -> bool:
    """Whether a tree holds no class or function of a user's, whose code may have changed."""
    kind, static = structure.node_data() or (tuple, None)
    own = kind.__module__.partition(".")[0] in ("builtins", _PACKAGE.name)
    return own and " at 0x" not in repr(static) and all(map(_is_own, structure.children()))


@functools.cache
def _installation() -> tuple[Any, ...]:
    versions = [importlib.import_module(name).__version__ for name in _TRACED_WITH]
    return _SOURCE, versions, sys.version, _processor(), environ.get("XLA_FLAGS")


def _processor() -> object:
    """Machine code suits only the kind that it was made for. Unknown, that is this host's own."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        first = itertools.takewhile(str.strip, lines)
        return [
            line for line in first if line.startswith(("model", "flags", "Features", "CPU part"))
        ]
    return platform.node()


@functools.cache
def compiler_options(backend: str, effort: int) -> dict[str, Any] | None:
    """For `jax.jit`. A level in XLA_FLAGS stands."""
    chosen = "xla_backend_optimization_level" in environ.get("XLA_FLAGS", "")
    if backend != "cpu" or effort == FULL_EFFORT or chosen:
        return None
    level = {"xla_backend_optimization_level": effort}
    older_emitters = level | {"xla_cpu_use_fusion_emitters": False}  # which compile sooner
    try:
        jax.jit(lambda: None, compiler_options=older_emitters).lower().compile()
    except jax.errors.JaxRuntimeError:  # JAX 0.12 no longer has them
        return level
    return older_emitters
