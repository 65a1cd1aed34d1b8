"""Compiles the engine's programs for an NVIDIA card that is absent. Nothing is run."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

from sentspace_jax.engine import slots
from sentspace_jax.engine.footprint import count_bytes
from sentspace_jax.engine.job_memory import stream_bytes
from sentspace_jax.engine.scheduler import Visit
from sentspace_jax.fit.algorithm import DECODING_SLACK
from sentspace_jax.jax_utils.compiling import FULL_EFFORT, compiler_options
from sentspace_jax.text.padding import pad_examples

# JAX's allocator takes this share of a card's memory, unless XLA_CLIENT_MEM_FRACTION is set.
DEFAULT_FRACTION = 0.75


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    threads: int
    shared_memory: int
    memory: int

    @property
    def usable(self):
        return int(DEFAULT_FRACTION * self.memory)


H100 = Card("NVIDIA H100 80GB HBM3", (9, 0), 132, 2048, 227 * 1024, 84_942_979_072)
T4 = Card("Tesla T4", (7, 5), 40, 1024, 64 * 1024, 15_835_660_288)


@functools.cache
def device_of(card):
    """A device that can only be compiled for. Its speeds steer fusion, and are an H100's."""
    major, minor = card.capability
    fields = {
        "core_count": card.multiprocessors,
        "fpus_per_core": 128,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": card.threads,
        "shared_memory_per_block": 48 * 1024,
        "shared_memory_per_block_optin": card.shared_memory,
        "shared_memory_per_core": card.shared_memory,
        "registers_per_core_limit": 2**16,
        "registers_per_block_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "memory_bandwidth": 3_350_000_000_000,
        "l2_cache_size": 50 * 2**20,
        "clock_rate_ghz": 1.98,
        "device_memory_size": card.memory,
        "cuda_compute_capability": f"{{ major: {major} minor: {minor} }}",
    }
    listed = " ".join(f"{name}: {value}" for name, value in fields.items())
    target = (
        f'platform_name: "CUDA" device_description_str: "{card.name}" '
        f"gpu_device_info {{ {listed} }} "
        "runtime_version { major: 13 minor: 0 } dnn_version_info { major: 9 minor: 22 }"
    )
    topology = topologies.get_topology_desc("", "cuda", target_config=target, topology="1x1x1")
    return topology.devices[0]


def compile_on(card, function, *arguments, donate=(), **options):
    """Compiles with the options that the library gives a GPU, and any others."""
    sharding = jax.sharding.SingleDeviceSharding(device_of(card))

    def abstract(leaf):
        return jax.ShapeDtypeStruct(np.shape(leaf), jax.numpy.result_type(leaf), sharding=sharding)

    lowered = jax.jit(function, donate_argnums=donate).lower(*jax.tree.map(abstract, arguments))
    return lowered.compile(compiler_options("gpu", FULL_EFFORT) | options)


def temporaries(compiled):
    """The bytes that a program needs beside its arguments."""
    sizes = compiled.memory_analysis()
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes


class CompiledJob:
    """The programs that `encode` would run for a workload of `sentspace benchmark`."""

    def __init__(self, card, workload):
        space, texts, recipe, max_tokens = workload
        self.card = card
        examples = space.tokenize(texts)
        # The benchmark's fits never stop early, and so need only some of the programs.
        engine = space.engine(dataclasses.replace(recipe, early_stop=True), max_tokens)
        self.problem, slot, self.layout = engine.set_up(examples)
        self.plan = self.layout.plan
        self.estimate = self.plan.memory_needed(stream_bytes(self.layout, self.problem, slot))
        self.table = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((self.layout.slots, *leaf.shape), leaf.dtype), slot
        )
        rows = np.zeros(self.layout.arrivals, np.int32)
        tokens = pad_examples(
            examples[:1] * len(rows), space.model.tokenizer, *slot.tokens.targets.shape
        )
        starts = np.zeros((len(rows), space.dim), np.float32)
        self._arrivals = slots.Arrivals(rows, tokens, starts, rows.astype(np.uint32))

    def compile(self, function, *operands, problem=None, options=None, **sizes):
        program = functools.partial(function, **sizes)
        arguments = problem or self.problem, self.table, *operands
        return compile_on(self.card, program, *arguments, donate=1, **(options or {}))

    def search(self, shape, problem=None, **options):
        visit = Visit(*np.ones((2, 1), np.int32))
        return self.compile(slots.search, visit, problem=problem, options=options, shape=shape)

    def verify(self, reuses):
        rows, cap, _ = self.layout.decoding(self.layout.longest + DECODING_SLACK)
        return self.compile(slots.verify, rows=rows, max_tokens=cap, reuses=reuses)

    @functools.cached_property
    def temporaries(self):
        """The temporary bytes of each program, by its name."""
        found = {"admit": temporaries(self.compile(slots.admit, self._arrivals))}
        found["search"] = max(temporaries(self.search(shape)) for shape in self.layout.shapes)
        choices = {False, self.layout.decoder_reuses}
        found["verify"] = max(temporaries(self.verify(reuses)) for reuses in choices)
        return found

    @property
    def weights(self):
        return self.plan.footprint.weights

    @property
    def total(self):
        """The weights, and for each stream a table and the temporaries of its largest program."""
        stream = count_bytes(self.table) + max(self.temporaries.values())
        return self.weights + self.plan.streams * stream
