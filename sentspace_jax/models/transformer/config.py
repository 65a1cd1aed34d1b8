"""Checked access to the settings in a model's JSON files."""

from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.storage.records import validated

Size = Annotated[int, Meta(ge=1, le=1 << 24)]
Depth = Annotated[int, Meta(ge=1, le=1000)]
Positive = Annotated[float, Meta(gt=0, lt=1e300)]


class Key(NamedTuple):
    """A setting in config.json."""

    name: str
    kind: Any  # a type that msgspec checks, or the supported names
    default: Any = None


class Config(NamedTuple):
    """A JSON object of settings."""

    values: Mapping[str, Any]
    source: str  # what messages call it

    def get(self, key: str, kind: Any = Any, default: Any = None) -> Any:
        """The value of a `Key`, or a refusal that names it. A null counts as absent."""
        value = default if self.values.get(key) is None else self.values[key]
        if not isinstance(kind, dict | tuple):
            return validated(value, kind, f"{self.source}: {key}")
        check_choice(f"{self.source}: {key}", value, kind)
        return value

    def section(self, key: str) -> "Config":
        """An object within it, which may be absent."""
        return Config(self.get(key, dict, {}), f"{self.source}: {key}")

    def sequence(self, key: str, kind: Any, length: int) -> list[Any] | None:
        """A list of exactly that length, or None if it is absent."""
        found = self.get(key, list[kind] | None)
        if found is not None and len(found) != length:
            raise InputError(f"{self.source}: {key} has {len(found)} entries, expected {length}")
        return found

    def require(self, key: str, only: Any) -> None:
        """Refuses any value but the one that is implemented."""
        if (value := self.get(key, default=only)) != only:
            raise InputError(f"{self.source}: {key} = {value!r:.80} is not supported")
