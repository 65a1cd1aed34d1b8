"""A run's working folder: claiming it, and refusing to resume a run that has changed."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import MODEL_FILES, check_writable, remove_temporaries
from sentspace_jax.storage.job_folder import LOCK, JobFolder
from sentspace_jax.storage.records import (
    check_format_version,
    describe_changes,
    read_json,
    write_json,
)
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.settings import TrainingSettings

FORMAT_VERSION = 1


def deciding_settings(settings: TrainingSettings) -> dict[str, Any]:
    """Those that must stay the same for a resumed run to end with the same weights."""
    identity = dataclasses.asdict(settings)
    if settings.schedule == "paper":  # its rate ignores the run's length, so a run can be extended
        del identity["epochs"], identity["steps"]
    else:  # here dev perplexity is only reported
        del identity["eval_every"]
    return identity


class RunFolder:
    """`training/` inside the folder that a run exports to."""

    def __init__(self, output: Path) -> None:
        self._output, self.path = output, output / "training"
        self._record = self.path / "run.json"
        self.checkpoints = Checkpoints(self.path / "checkpoints")

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keeps other runs out. Refuses an output that is unwritable or holds others' files."""
        self._check()
        exports = [self._output / name for name in MODEL_FILES]
        with JobFolder(self.path).locked():
            if not self._record.exists():
                self.record({})
            for path in (*exports, self._record):
                check_writable(path)
            remove_temporaries(*exports)
            yield

    def _check(self) -> None:
        output = self._output
        if output.exists() and not output.is_dir():
            raise InputError(f"cannot write a model to {output}: it is a file")
        existing = [name for name in MODEL_FILES if (output / name).exists()]
        if existing and not self.checkpoints.steps():
            raise InputError(
                f"{output} already holds {existing[0]} and has no checkpoint to resume from; "
                "choose another output"
            )
        others = [path for path in self.path.glob("[!.]*") if path.name != LOCK]
        if others and not self._record.exists():
            raise InputError(
                f"{self.path} holds files that no training run wrote; choose another output"
            )

    def record(self, identity: dict[str, Any]) -> None:
        """An empty identity marks the folder as ours, and its data as not ready."""
        write_json(self._record, {"format_version": FORMAT_VERSION, **identity})

    def holds(self, identity: dict[str, Any]) -> bool:
        """Whether it was prepared for this run. Refuses to mix a changed run with saved work."""
        before = read_json(self._record)
        check_format_version(self._record, before.pop("format_version", None), FORMAT_VERSION)
        changes = describe_changes(before, identity)
        if changes and self.checkpoints.steps():
            raise InputError(f"cannot resume {self._output}: {changes}; choose another output")
        if changes:
            self.record({})
        return not changes
