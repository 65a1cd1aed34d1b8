"""The plan: the settings that say how work is laid out on the machine.

A recipe says what a fit computes. The plan says on which devices it runs, in batches of what size,
and with how many compiled programs. The docstring of the `engine` package gives the whole picture.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from jax.sharding import Mesh

from sentspace_jax.base import Model
from sentspace_jax.engine.footprint import Footprint, measure_footprint
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.jax_utils import devices
from sentspace_jax.jax_utils.compiling import FULL_EFFORT, LIGHT_EFFORT, NO_EFFORT
from sentspace_jax.jax_utils.precision import PRECISIONS
from sentspace_jax.models.capabilities import Capabilities, capabilities_of
from sentspace_jax.process import resources
from sentspace_jax.text.display import in_bytes

# The defaults on a CPU. Batches are small, so that they stay within the processor's cache.
# Compiling takes only seconds, so a job can afford several shapes.
_CPU: dict[str, Any] = {
    "precision": "highest",
    "evaluations_per_visit": 8,
    "batch_positions": 512,
    "decode_hypotheses": 32,
    "coarse_shapes": False,
    "compile_cost": 25_000,
    "narrow_after": 96,
}
# The defaults on a CPU for a costly model, such as a pretrained transformer. One evaluation then
# takes longer than the host's part of a visit, and a few take as long as a compilation. So visits
# are short, and any padding is worth compiling away.
_CPU_IF_COSTLY = _CPU | {
    "evaluations_per_visit": 4,
    "batch_positions": 256,
    "decode_hypotheses": 16,
    "compile_cost": 0,
    "narrow_after": 24,
}
# The defaults on a GPU or a TPU, which needs large batches to be busy. There are two streams, so
# that the device works for one while the host prepares a visit for the other.
_ACCELERATOR: dict[str, Any] = {
    "streams": 2,
    "precision": "tensorfloat32",
    "evaluations_per_visit": 32,
    "batch_positions": 65_536,
    "decode_hypotheses": 2048,
    "coarse_shapes": True,
    "compile_cost": 40_000,
    "narrow_after": 256,
}
# The defaults on an accelerator for a large model. A few thousand positions keep the device busy,
# and the host's work is nothing beside an evaluation. So one stream gets all the memory, and shapes
# follow the texts closely.
_ACCELERATOR_IF_LARGE = _ACCELERATOR | {
    "streams": 1,
    "evaluations_per_visit": 8,
    "batch_positions": 4096,
    "decode_hypotheses": 128,
    "coarse_shapes": False,
    "narrow_after": 48,
}

# The settings that take one of a few names, and those that are true or false.
_CHOICES = {
    "platform": ("cpu", "gpu", "tpu"),
    "precision": tuple(PRECISIONS),
    "weight_dtype": ("float32", "bfloat16"),
}
_SWITCHES = "shard_weights", "coarse_shapes", "keep_precomputed", "packing", "skip_padding"

# A CPU gets one stream for each core by default, up to this many.
_MOST_DEFAULT_STREAMS = 16
# The most streams that a user may ask for. Each has a thread and a table.
_MOST_STREAMS = 256
# The shares of a stream's memory that its batch and its table may take. The rest is left for the
# allocator, and for whatever the estimates miss.
_BATCH_SHARE = 0.5
_TABLE_SHARE = 0.25
# Under `coarse_shapes`, a small job's rows are rounded up to 32, 256, 2048 and so on, and lengths
# to a power of two from 32 up.
_FEWEST_COARSE_ROWS = 32
_COARSE_ROW_GROWTH = 8
_SHORTEST_COARSE_BUCKET = 32
# The buckets of a large model are at most this many positions apart.
_WIDEST_LARGE_STRIDE = 128
# The lengths, in tokens, of the key-value caches for which a decoder is compiled.
_CACHE_LENGTHS = (96, 256, 1024, 4096)


def bucket_length(positions: int) -> int:
    """Rounds a length up to its bucket: 8, 16, 24, 32, 48, 64, 96, 128, 192 and so on.

    A bucket is a standard length to which sentences are padded, so that they share a compiled
    program. There are two buckets for each doubling, which keeps the padding of all but the
    shortest sentences below a third.
    """
    stride = max(8, 1 << max(0, (positions - 1).bit_length() - 2))
    return max(1, -(-positions // stride)) * stride


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """The settings that say how a space's fitting, decoding and scoring run on this machine.

    A plan changes speed, memory and rounding, and never what counts as recovered. `ss.load` makes
    one that suits the machine and the model. Print `space.plan` to see it, and use
    `space.with_plan(streams=1)` or `ss.load(..., plan={"streams": 1})` to change it.

    Fits are batched continuously. A table on the device has a *slot* for each fit under way, and
    batches are gathered from those slots. A *visit* is one turn of the host at a table, in which it
    either adds sentences and runs the search for a while, or decodes the fits that have stopped. A
    *stream* is a table with a host thread that drives it. A *bucket* is a standard length to which
    sentences are padded. An *evaluation* is one forward and backward pass.

    Attributes:
        platform: The platform whose defaults apply: "cpu", "gpu" or "tpu". It does not choose the
            devices, so it can be changed to try an accelerator's plan on a CPU.
        devices: The local devices that do the work. An override may also be a number of devices.
            Use fewer to leave some for another process.
        shard_weights: Whether the devices split the model's weights among them. Otherwise each has
            a copy, and they split the sentences, which needs no communication. Turn it on for a
            transformer that is too large for one device. It allows only one stream.
        weight_dtype: The type in which a transformer's matrices are held, "float32" or "bfloat16".
            The latter halves their memory, at the cost of widening each matrix when it is used. It
            is refused if it would round a weight, and it can be chosen only in `ss.load`.
        memory: The bytes that each device may use, weights included. Batches, tables and key-value
            caches shrink to fit, and a text that cannot fit even alone is refused. Lower it if a
            job runs out of memory or shares the machine.
        streams: The number of batches that are under way at once. More streams keep more cores busy
            and hide the host's work, but they divide the memory. Lower it to leave cores free.
        precision: The precision of matrix products during the search for a vector: "highest",
            "tensorfloat32" or "bfloat16". Lower precision is faster on an accelerator, and makes
            gradients noisier. A CPU ignores it, and results are always judged at "highest".
        evaluations_per_visit: The most evaluations that the search makes before it returns to the
            host. More evaluations make the host's overhead smaller, but need a larger table and
            report results later. Raise it if a fast device waits for the host.
        batch_size: The number of sentences in a batch, over all devices, or None to size batches by
            `batch_positions` and `decode_hypotheses`. Set it to control the batch directly.
            Fitting and decoding still lower it to fit the memory.
        batch_positions: The most positions (rows times padded length) in each device's batch during
            fitting and scoring. Raise it if an accelerator is underused. On a CPU, a batch that
            outgrows the processor's cache is slower.
        decode_hypotheses: The most hypotheses (rows times beam width) in each device's batch during
            decoding. It makes the same trade as `batch_positions`.
        coarse_shapes: Whether lengths are padded to powers of two, and a small job's rows to 32,
            256 and so on. Jobs then share a few programs, but compute more padding. Turn it on
            where compiling takes longer than the padding does, as on an accelerator.
        compile_cost: The cost of compiling one more program, expressed as work in positions times
            evaluations. A bucket gets a program of its own only if that saves at least this much
            work on padding. Otherwise its sentences run in a longer bucket. Raise it to compile
            less, or lower it if the programs are already cached. It has no effect under `packing`
            or `skip_padding`.
        narrow_after: The number of evaluations for which the last few fits of a job run in a nearly
            empty batch, before a batch a quarter of the size is compiled for them. Lower it if a
            few slow fits hold up the end of a job, or raise it to compile less.
        keep_precomputed: Whether the part of the forward pass that does not depend on the vector
            (`Model.precompute`) is kept in each slot. Otherwise it is computed again whenever the
            batch is refilled. It needs a model that declares `costly`. Turn it off to save memory.
        packing: Whether several sentences lie end to end in each sequence of a batch. One program
            then serves most lengths with little padding, but attention runs over the whole
            sequence. It needs a model that declares `packs`, and is ignored if `batch_size` is set.
        skip_padding: Whether the loops over positions stop at the batch's longest sentence. One
            program then serves many lengths, but its loops have no fixed length, which suits a CPU
            better than an accelerator. It needs a model with `features_up_to`, such as the LSTM.
        footprint: The estimates of the model's memory from which batches are sized. It is measured,
            and is not a setting.
    """

    platform: str
    devices: tuple[Any, ...]
    shard_weights: bool
    weight_dtype: str
    memory: int
    streams: int
    precision: str
    evaluations_per_visit: int
    batch_size: int | None = None
    batch_positions: int
    decode_hypotheses: int
    coarse_shapes: bool
    compile_cost: int
    narrow_after: int
    keep_precomputed: bool
    packing: bool
    skip_padding: bool
    footprint: Footprint

    def __post_init__(self) -> None:
        check_settings(self.settings())
        if self.shard_weights and self.streams > 1:
            raise InputError("sharded weights take one stream, as two could wait for each other")

    def settings(self) -> dict[str, Any]:
        """Returns every setting that a user may override, by name."""
        return {name: getattr(self, name) for name in SETTINGS}

    def describe(self) -> dict[str, Any]:
        """Returns the settings as JSON values, with the devices given by number and kind."""
        return self.settings() | {"devices": f"{len(self.devices)} x {self.devices[0].device_kind}"}

    def __str__(self) -> str:
        rows = self.describe() | {
            "memory": f"{self.memory:,} bytes a device",
            "(weights)": f"{self._weight_bytes:,} bytes a device",
            "(fitting)": f"{self.fit_rows(32, math.inf)} sentences of 32 positions a device",
            "(decoding)": f"{self.decode_rows(1, 64, math.inf)} of up to 64 tokens a device",
        }
        return "\n".join(f"{name:<22} {value}" for name, value in rows.items())

    @property
    def mesh(self) -> Mesh:
        """The mesh of the devices. Its one axis splits either the rows or the weights."""
        if self.shard_weights:
            return devices.weight_mesh(self.devices)
        return devices.row_mesh(self.devices)

    @property
    def row_shards(self) -> int:
        """The number of devices among which the rows of a batch are split."""
        return 1 if self.shard_weights else len(self.devices)

    @property
    def packs(self) -> bool:
        """Whether fits are really packed, since a `batch_size` turns `packing` off."""
        return self.packing and not self.batch_size

    def effort(self, small_job: bool) -> int:
        """Chooses how hard a CPU's compiler optimises a program.

        Args:
            small_job: Whether the job is likely to take less time to run than to compile.

        Returns:
            One of the levels in `jax_utils.compiling`.
        """
        if self.footprint.costly:
            # Even a small job copies large weights, which is slow without vectorised code.
            return LIGHT_EFFORT if small_job else FULL_EFFORT
        return NO_EFFORT if small_job else LIGHT_EFFORT

    def bucket(self, positions: int) -> int:
        """Returns the length to which a sentence of so many positions is padded."""
        if self.coarse_shapes:
            return max(_SHORTEST_COARSE_BUCKET, 1 << max(0, positions - 1).bit_length())
        if self.footprint.large:
            return min(bucket_length(positions), positions + -positions % _WIDEST_LARGE_STRIDE)
        return bucket_length(positions)

    def fit_rows(self, positions: int, count: float) -> int:
        """Chooses the number of rows in a teacher-forced batch, for fitting or scoring.

        Args:
            positions: The padded length of each row.
            count: The number of sentences to process, or infinity for the largest batch.

        Returns:
            The rows on each device, which are at least 1.
        """
        in_memory = self._rows_within(_BATCH_SHARE, self.footprint.text(positions))
        usual = _round_down_to_power_of_two(self.batch_positions // positions)
        return self._rows_for_job(min(usual, in_memory), count)

    def decode_rows(self, beam: int, max_tokens: int, count: float) -> int:
        """Chooses the number of rows in a batch of beam searches.

        Args:
            beam: The beam width.
            max_tokens: The most tokens that each search may produce.
            count: The number of searches to run, or infinity for the largest batch.

        Returns:
            The rows on each device. They are lowered to fit the memory, even under a `batch_size`.
        """
        in_memory = self._rows_within(_BATCH_SHARE, self.footprint.search(beam, max_tokens))
        return min(self._rows_for_job(self.decode_hypotheses // beam, count), in_memory)

    def has_room_for_row(self, positions: int) -> bool:
        """Tells whether a batch's share of the memory holds even one row of so many positions."""
        return self.footprint.text(positions) <= _BATCH_SHARE * self._stream_bytes

    def table_rows(self, row_bytes: int) -> int:
        """Returns the most slots of `row_bytes` each that a stream may hold on each device."""
        return self._rows_within(_TABLE_SHARE, row_bytes)

    def memory_needed(self, stream_bytes: int) -> int:
        """Returns the bytes that each device needs in all, if each stream holds `stream_bytes`."""
        workspace = self.footprint.activations.workspace
        return self._weight_bytes + self.streams * (workspace + stream_bytes)

    def with_room_for(self, stream_bytes: int, work: str) -> "Plan":
        """Returns this plan, with fewer streams if that is needed for each to hold `stream_bytes`.

        Args:
            stream_bytes: The least memory with which a stream can do the work.
            work: What a refusal calls the work, such as "fitting a text of 900 tokens".

        Raises:
            InputError: If the work does not fit even with one stream.
        """
        plan = self
        while plan.memory_needed(stream_bytes) > plan.memory and plan.streams > 1:
            plan = dataclasses.replace(plan, streams=plan.streams - 1)
        needed = plan.memory_needed(stream_bytes)
        if needed > plan.memory:
            ways = ["shorter texts", "a smaller model"]
            ways += devices.ways_to_more_memory(self.devices[0].platform)
            raise InputError(
                f"{work} does not fit in memory: with the weights it needs about "
                f"{in_bytes(needed)}, and the plan's memory is {in_bytes(plan.memory)}; "
                f"use {', '.join(ways)} or more memory"
            )
        return plan

    def cache_lengths(self, max_tokens: int) -> list[int]:
        """Lists the caps on its length that a decoder tries in turn, ending with `max_tokens`.

        Each step of a transformer reads its whole key-value cache, used or not, so a short text
        decodes faster with a short cache. A model without such a cache gets only `max_tokens`.
        """
        shorter = _CACHE_LENGTHS if self.footprint.cache else ()
        return [*(length for length in shorter if length < max_tokens), max_tokens]

    def cache_length(self, limit: int, max_tokens: int) -> int:
        """Returns the first of the `cache_lengths` that holds `limit` tokens, or else the last."""
        lengths = self.cache_lengths(max_tokens)
        return next((length for length in lengths if length >= limit), max_tokens)

    def _rows_for_job(self, usual: int, count: float) -> int:
        """Returns the rows on each device for a job of `count` sentences.

        A large job gets its share of `batch_size` if that is set, and otherwise the `usual` rows. A
        smaller job gets the least standard number of rows that holds it.
        """
        most = -(-self.batch_size // self.row_shards) if self.batch_size else max(1, usual)
        rows = _FEWEST_COARSE_ROWS if self.coarse_shapes else 1
        growth = _COARSE_ROW_GROWTH if self.coarse_shapes else 2
        while rows < most and rows * self.row_shards < count:
            rows *= growth
        return min(rows, most)

    @property
    def _weight_bytes(self) -> int:
        """The bytes of weights on each device."""
        return self.footprint.weights // (len(self.devices) if self.shard_weights else 1)

    @property
    def _stream_bytes(self) -> float:
        """The bytes that each stream has on each device for its table and its batches."""
        return (self.memory - self.memory_needed(0)) / self.streams

    def _rows_within(self, share: float, row_bytes: int) -> int:
        """Returns how many rows fit in a share of one stream's memory, and at least 1.

        The result is a power of two, so that a little more or less memory compiles nothing new.
        """
        rows = int(share * self._stream_bytes / max(1, row_bytes))
        return _round_down_to_power_of_two(rows)


def _round_down_to_power_of_two(most: int) -> int:
    return 1 << (max(1, most).bit_length() - 1)


# The names of the settings that a user may override.
SETTINGS = tuple(field.name for field in dataclasses.fields(Plan) if field.name != "footprint")


def check_settings(settings: Mapping[str, Any]) -> None:
    """Checks some settings of a plan, without needing a model.

    Raises:
        InputError: If a name is not one of `SETTINGS`, or its value has the wrong type or range.
    """
    if not isinstance(settings, Mapping):
        raise InputError(f"plan must map settings to values, not {settings!r:.60}")
    for name, value in settings.items():
        check_choice("a plan's setting", name, SETTINGS)
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif name in _SWITCHES:
            if not isinstance(value, bool):
                raise InputError(f"{name} must be true or false, not {value!r}")
        elif name == "devices":
            devices.chosen_devices(settings)
        elif name == "streams":
            check_integer(name, value, 1, _MOST_STREAMS)
        elif name != "batch_size" or value is not None:
            least = 0 if name in ("compile_cost", "narrow_after") else 1
            check_integer(name, value, least, None if name == "memory" else 2**31 - 1)


def make_plan(network: Model, dim: int, **overrides: Any) -> Plan:
    """Makes the plan for a network on this machine.

    Args:
        network: The network to run. Its weights may be mere shapes.
        dim: The size of a vector.
        **overrides: Settings of `Plan` that replace the defaults. Overriding `platform`, `devices`
            or `shard_weights` also changes the defaults that depend on them.

    Returns:
        The plan.

    Raises:
        InputError: If an override is not valid, or asks for something that the network cannot do.
    """
    check_settings(overrides)
    capabilities = capabilities_of(network)
    used = devices.chosen_devices(overrides)
    platform = overrides.get("platform", used[0].platform)
    shard_weights = overrides.get("shard_weights", devices.is_sharded(network))

    # A z that is larger than the offset is attended to, so its offset depends on the state. Packing
    # needs an offset that is the same at every position.
    is_constant = dim <= network.offset_dim
    can_pack = capabilities.can_pack and is_constant
    can_skip_padding = (
        capabilities.can_skip_padding if is_constant else capabilities.can_skip_attended_padding
    )
    _check_model_allows(overrides, capabilities, can_pack, can_skip_padding)

    footprint = measure_footprint(network, dim)
    own_bytes = footprint.weights // (len(used) if shard_weights else 1)
    defaults = _platform_defaults(platform, len(used), footprint) | {
        "memory": devices.memory_of(used, own_bytes),
        "weight_dtype": capabilities.weight_dtype,
        "keep_precomputed": capabilities.costly,
        "packing": can_pack and (platform == "cpu" or footprint.large),
        "skip_padding": can_skip_padding and platform == "cpu",
    }
    if shard_weights:
        defaults["streams"] = 1
    decided = {"platform": platform, "devices": used, "shard_weights": shard_weights}
    settings: dict[str, Any] = defaults | overrides | decided
    return Plan(**settings, footprint=footprint)


def _platform_defaults(platform: str, device_count: int, footprint: Footprint) -> dict[str, Any]:
    """Returns the defaults of the settings that are tuned for each platform."""
    if platform != "cpu":
        return _ACCELERATOR_IF_LARGE if footprint.large else _ACCELERATOR
    streams = min(_MOST_DEFAULT_STREAMS, max(1, resources.usable_cores() // device_count))
    return (_CPU_IF_COSTLY if footprint.costly else _CPU) | {"streams": streams}


def _check_model_allows(
    overrides: Mapping[str, Any], capabilities: Capabilities, can_pack: bool, can_skip_padding: bool
) -> None:
    """Refuses an override that asks for something that the network cannot do."""
    if overrides.get("keep_precomputed") and not capabilities.costly:
        raise InputError("keep_precomputed needs a model that declares costly = True")
    if overrides.get("packing") and not can_pack:
        raise InputError(
            "packing needs a transformer with no prefix, or a model like it, at most at its own dim"
        )
    if overrides.get("skip_padding") and not can_skip_padding:
        raise InputError("skip_padding needs an LSTM, or a model like it")
    loaded = capabilities.weight_dtype
    if overrides.get("weight_dtype", loaded) != loaded:
        raise InputError(f"the model was loaded in {loaded}; give weight_dtype to ss.load")
