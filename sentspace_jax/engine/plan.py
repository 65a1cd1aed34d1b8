"""The execution plan: every choice about how work runs, and none about what it computes."""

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
from sentspace_jax.models.capabilities import capabilities_of
from sentspace_jax.process import resources

# A CPU's batches stay within its cache, and it compiles in seconds.
_CPU: dict[str, Any] = {
    "precision": "highest",
    "evaluations_per_visit": 8,
    "batch_positions": 512,
    "decode_hypotheses": 32,
    "coarse_shapes": False,
    "compile_cost": 25_000,
    "narrow_after": 96,
}
# Here one evaluation takes longer than a visit, and a few take as long as a compilation.
_CPU_IF_COSTLY = _CPU | {
    "evaluations_per_visit": 4,
    "batch_positions": 256,
    "decode_hypotheses": 16,
    "compile_cost": 0,
    "narrow_after": 24,
}
# Two streams, so that the device works on one while the host serves the other.
_ACCELERATOR: dict[str, Any] = {
    "streams": 2,
    "precision": "tensorfloat32",
    "evaluations_per_visit": 32,
    "batch_positions": 65_536,
    "decode_hypotheses": 2048,
    "coarse_shapes": True,
    "compile_cost": 40_000,
    "narrow_after": 1024,
}
_CHOICES = {
    "platform": ("cpu", "gpu", "tpu"),
    "precision": tuple(PRECISIONS),
    "weight_dtype": ("float32", "bfloat16"),
}
_SWITCHES = "shard_weights", "coarse_shapes", "keep_precomputed", "packing", "skip_padding"
_NEEDS = {
    "packing": ("can_pack", "a transformer with no prefix, or a model like it"),
    "skip_padding": ("can_skip_padding", "an LSTM, or a model like it"),
}
_MOST_STREAMS = 16
# Of a stream's memory. The rest is left to the allocator and to what the estimates miss.
_BATCH_SHARE, _TABLE_SHARE = 0.5, 0.25
_FEWEST_COARSE_ROWS, _SHORTEST_COARSE_BUCKET = 32, 32
_CACHE_LENGTHS = (96, 256, 1024, 4096)


def bucket_length(positions: int) -> int:
    """Rounds up to 8, 16, 24, 32, 48, 64, 96, 128, 192, ..."""
    stride = max(8, 1 << max(0, (positions - 1).bit_length() - 2))
    return max(1, -(-positions // stride)) * stride


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """How one space's work runs on this machine. Print it; `SentenceSpace.with_plan` changes it.

    Attributes:
      platform: whose defaults it has, "cpu", "gpu" or "tpu", whatever its devices are.
      devices: the local devices that it uses.
      shard_weights: whether they split the weights among them, instead of the sentences.
      weight_dtype: in which a transformer's matrices are held, "float32" or "bfloat16". It never
        rounds them, and arithmetic stays in float32.
      memory: the bytes that each may use. Batches shrink to fit, with their key-value caches.
      streams: how many batches are under way at once.
      precision: of matrix products while searching. Verdicts are always at "highest".
      evaluations_per_visit: evaluations on the device between two visits of the host.
      batch_size: sentences in a batch, over all devices; None follows the next two.
      batch_positions: the most rows x length in each device's batch, while fitting.
      decode_hypotheses: the most rows x beam in each device's batch, while decoding.
      coarse_shapes: whether shapes are rounded far up, so that jobs share few programs.
      compile_cost: the work, in positions x evaluations, that earns a length its own program.
      narrow_after: evaluations of a nearly empty batch before a narrower one is compiled.
      keep_precomputed: whether `Model.precompute` runs once for a sentence, and is kept.
      packing: whether sentences lie end to end, for a model that `packs`. Not with a `batch_size`.
      skip_padding: whether loops stop at a batch's longest sentence, for a model that can do so.
      footprint: the model's needs, from which the memory is shared out.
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
        """What a user may override, by name."""
        return {name: getattr(self, name) for name in SETTINGS}

    def describe(self) -> dict[str, Any]:
        """The settings as plain JSON values."""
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
        """One axis over the devices, named for what they split."""
        return (devices.weight_mesh if self.shard_weights else devices.row_mesh)(self.devices)

    @property
    def row_shards(self) -> int:
        """Among how many devices a batch's rows are split."""
        return 1 if self.shard_weights else len(self.devices)

    @property
    def packs(self) -> bool:
        """Whether fits are packed."""
        return self.packing and not self.batch_size

    def effort(self, small_job: bool) -> int:
        """How hard a CPU's compiler works. A `small_job` job would take less time than that."""
        if self.footprint.costly:  # even a small_job one copies weights, which takes vector code
            return LIGHT_EFFORT if small_job else FULL_EFFORT
        return NO_EFFORT if small_job else LIGHT_EFFORT

    def bucket(self, positions: int) -> int:
        """The length that a sentence of so many positions is padded to."""
        if self.coarse_shapes:
            return max(_SHORTEST_COARSE_BUCKET, 1 << max(0, positions - 1).bit_length())
        return bucket_length(positions)

    def fit_rows(self, positions: int, count: float) -> int:
        """Each device's rows in a teacher-forced batch of that length, for `count` sentences."""
        held = self._rows_within(_BATCH_SHARE, positions * self.footprint.position)
        return self._rows(min(_power_of_two(self.batch_positions // positions), held), count)

    def decode_rows(self, beam: int, max_tokens: int, count: float) -> int:
        """Each device's rows in a batch of searches. A `batch_size` too gives way to the memory."""
        held = self._rows_within(_BATCH_SHARE, beam * self.footprint.hypothesis(max_tokens))
        return min(self._rows(self.decode_hypotheses // beam, count), held)

    def table_rows(self, row_bytes: int) -> int:
        """The most fits of that size that a stream may hold on each device."""
        return self._rows_within(_TABLE_SHARE, row_bytes)

    def cache_lengths(self, max_tokens: int) -> list[int]:
        """The caps that a search tries in turn, since a step reads its whole key-value cache."""
        shorter = _CACHE_LENGTHS if self.footprint.cache else ()
        return [*(length for length in shorter if length < max_tokens), max_tokens]

    def cache_length(self, limit: int, max_tokens: int) -> int:
        """The first of the `cache_lengths` that holds `limit` tokens, or else the last."""
        return next((one for one in self.cache_lengths(max_tokens) if one >= limit), max_tokens)

    def _rows(self, usual: int, count: float) -> int:
        """`usual` or `batch_size`, but for a small job the least standard size that holds it."""
        most = -(-self.batch_size // self.row_shards) if self.batch_size else max(1, usual)
        rows, growth = (_FEWEST_COARSE_ROWS, 8) if self.coarse_shapes else (1, 2)
        while rows < most and rows * self.row_shards < count:
            rows *= growth
        return min(rows, most)

    @property
    def _weight_bytes(self) -> int:
        return self.footprint.weights // (len(self.devices) if self.shard_weights else 1)

    def _rows_within(self, share: float, row_bytes: int) -> int:
        """A power of two, so that a little more or less memory compiles nothing new."""
        rows = int(share * (self.memory - self._weight_bytes) / self.streams / max(1, row_bytes))
        return _power_of_two(rows)


def _power_of_two(most: int) -> int:
    return 1 << (max(1, most).bit_length() - 1)


SETTINGS = tuple(field.name for field in dataclasses.fields(Plan) if field.name != "footprint")


def check_settings(settings: Mapping[str, Any]) -> None:
    """Refuses a name that a plan does not have, and a value that it cannot take."""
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
            check_integer(name, value, 1, 16 * _MOST_STREAMS)
        elif name != "batch_size" or value is not None:
            least = 0 if name in ("compile_cost", "narrow_after") else 1
            check_integer(name, value, least, None if name == "memory" else 2**31 - 1)


def make_plan(network: Model, dim: int, **overrides: Any) -> Plan:
    """The plan for vectors of size `dim` on this machine. Defaults follow the `overrides`."""
    check_settings(overrides)
    used = devices.chosen_devices(overrides)
    platform = overrides.get("platform", used[0].platform)
    defaults: dict[str, Any]
    if platform == "cpu":
        streams = min(_MOST_STREAMS, max(1, resources.usable_cores() // len(used)))
        defaults = (_CPU_IF_COSTLY if capabilities_of(network).costly else _CPU) | {
            "streams": streams
        }
    else:
        defaults = dict(_ACCELERATOR)
    if overrides.get("keep_precomputed") and not capabilities_of(network).costly:
        raise InputError("keep_precomputed needs a model that declares costly = True")
    for name, (member, example) in _NEEDS.items():
        # A larger z is attended to, so that its offset depends on the state.
        able = getattr(capabilities_of(network), member) and dim <= network.offset_dim
        if overrides.get(name) and not able:
            raise InputError(f"{name} needs {example}, at most at its own dim")
        defaults |= {name: able and platform == "cpu"}
    shard_weights = overrides.get("shard_weights", devices.is_sharded(network))
    defaults |= {"streams": 1} if shard_weights else {}
    defaults |= {
        "memory": devices.memory_of(used),
        "keep_precomputed": capabilities_of(network).costly,
    }
    held = capabilities_of(network).weight_dtype
    if overrides.get("weight_dtype", held) != held:
        raise InputError(f"the model was loaded in {held}; give weight_dtype to ss.load")
    defaults |= {"weight_dtype": held}
    decided = {"platform": platform, "devices": used, "shard_weights": shard_weights}
    return Plan(**defaults | overrides | decided, footprint=measure_footprint(network, dim))
