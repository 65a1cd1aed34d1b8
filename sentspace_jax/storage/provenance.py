"""Which space something was made for, and the refusal of any other."""

from typing import Any, NamedTuple

from sentspace_jax.errors import InputError
from sentspace_jax.storage.records import describe_changes

VECTORS = "these vectors were fitted"
ENCODER = "this encoder was trained"


class Provenance(NamedTuple):
    """What finds a space again. In messages, `subject` says what was made for it."""

    model: str
    fingerprint: str
    injection: dict[str, Any]
    revision: str | None

    def check_model(self, name: str, fingerprint: str, subject: str) -> None:
        """Refuses other weights or another tokenizer."""
        if self.fingerprint == fingerprint:
            return
        before, now = self.fingerprint[:12], fingerprint[:12]
        if self.model == name:
            raise InputError(
                f"the model {name} has changed since {subject}: its fingerprint "
                f"was {before} and is now {now}"
            )
        raise InputError(
            f"{subject} for the model {self.model} (fingerprint {before}), not for {name} ({now})"
        )

    def check(self, found: "Provenance", subject: str) -> None:
        """Refuses another model or another injection."""
        self.check_model(found.model, found.fingerprint, subject)
        if changes := describe_changes(self.injection, found.injection):
            raise InputError(f"{subject} for another injection: {changes}")
