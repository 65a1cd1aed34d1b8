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
    """One setting in config.json, described by the arguments that `Config.get` takes."""

    name: str
    kind: Any
    default: Any = None


class Config(NamedTuple):
    """A JSON object of settings, whose values are checked as they are read.

    Attributes:
        values: The settings, by key.
        source: The name by which error messages refer to the object.
    """

    values: Mapping[str, Any]
    source: str

    def get(self, key: str, kind: Any = Any, default: Any = None) -> Any:
        """Returns the value of a setting.

        Args:
            key: The name of the setting.
            kind: A type that msgspec checks, or a tuple or dict of the names that are allowed.
            default: The value to use if the setting is absent or null. It is checked too.

        Raises:
            InputError: If the value is not of that kind. The message names the key.
        """
        value = default if self.values.get(key) is None else self.values[key]
        if not isinstance(kind, dict | tuple):
            return validated(value, kind, f"{self.source}: {key}")
        check_choice(f"{self.source}: {key}", value, kind)
        return value

    def section(self, key: str) -> "Config":
        """Returns a nested object as a `Config`, which is empty if the object is absent."""
        return Config(self.get(key, dict, {}), f"{self.source}: {key}")

    def sequence(self, key: str, kind: Any, length: int) -> list[Any] | None:
        """Returns a list that must have `length` entries of one `kind`, or None if it is absent."""
        found = self.get(key, list[kind] | None)
        if found is not None and len(found) != length:
            raise InputError(f"{self.source}: {key} has {len(found)} entries, expected {length}")
        return found

    def require(self, key: str, only: Any) -> None:
        """Refuses a setting that is present with any value but `only`, which is implemented."""
        value = self.get(key, default=only)
        if value != only:
            raise InputError(f"{self.source}: {key} = {value!r:.80} is not supported")
