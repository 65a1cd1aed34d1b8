"""Records which space vectors or an encoder were made for, and refuses to use them in another."""

from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.records import describe_changes

# The `subject` of a refusal, which says what was made for the space.
VECTORS = "these vectors were fitted"
ENCODER = "this encoder was trained"


class Provenance(NamedTuple):
    """The identity of a space, which is enough to load the space again and to recognise it.

    Attributes:
        model: The name or the path of the model. It is "" if a file does not name its model.
        fingerprint: A hash of the model's weights and tokenizer, or "" with such a name.
        injection: The description of how z becomes an offset, including its size and any site.
        revision: The model's revision on the Hugging Face Hub, or None.
    """

    model: str
    fingerprint: str
    injection: dict[str, Any]
    revision: str | None

    @classmethod
    def of_unknown_model(cls, injection: dict[str, Any]) -> "Provenance":
        """Returns the record of a file that names no model, with what it says of the injection."""
        return cls("", "", injection, None)

    @property
    def names_model(self) -> bool:
        """Whether the model is known, which it is not for another tool's vectors."""
        return bool(self.model or self.fingerprint)

    def check_model(self, name: str, fingerprint: str, subject: str) -> None:
        """Refuses a model with another fingerprint. `subject` is a phrase such as `VECTORS`."""
        if self.fingerprint == fingerprint:
            return
        before = self.fingerprint[:12]
        now = fingerprint[:12]
        if self.model == name:
            raise InputError(
                f"the model {name} has changed since {subject}: its fingerprint "
                f"was {before} and is now {now}"
            )
        raise InputError(
            f"{subject} for the model {self.model} (fingerprint {before}), not for {name} ({now})"
            "; other weights, a quantised copy included, need a fit of their own"
        )

    def check(self, found: "Provenance", subject: str) -> None:
        """Refuses the space `found` if its model or its injection differs from this space's.

        If either of the two names no model, only what both of them record is compared.
        """
        if self.names_model and found.names_model:
            self.check_model(found.model, found.fingerprint, subject)
            changes = describe_changes(self.injection, found.injection)
        else:
            common = {key: self.injection[key] for key in self.injection if key in found.injection}
            changes = describe_changes(common, {key: found.injection[key] for key in common})
        if changes:
            raise InputError(f"{subject} for another injection: {changes}")
