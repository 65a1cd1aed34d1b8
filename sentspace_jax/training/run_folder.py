"""A training run's output folder: whether the run may write in it, and what it already holds.

The folder has two parts. The *export* is the model that people load. The *state*, in `training/`,
is what resuming needs. Each part records the run's *identity*: the settings and the hashes of the
text that decide the weights. Either part is therefore enough to recognise the same run again.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from sentspace_jax.base import LanguageModel
from sentspace_jax.errors import InputError
from sentspace_jax.models.configs import CONFIG, WEIGHTS
from sentspace_jax.storage.files import PathLike, check_writable, expand_home, remove_temporaries
from sentspace_jax.storage.job_folder import LOCK, JobFolder
from sentspace_jax.storage.outputs import check_folder_output
from sentspace_jax.storage.records import NewerFormatError, describe_changes, read_json
from sentspace_jax.training import stored_text
from sentspace_jax.training.checkpoints import Checkpoints
from sentspace_jax.training.data import Corpus
from sentspace_jax.training.kept_files import CHECKSUMS, KeptFiles

STATE = "training"
IDENTITY = "identity"  # the key of the run's identity in an export's notes

_TEXT_DIGESTS = "training_text", "dev_text"

Notes = dict[str, Any]
"""The record of a run in its export's config.json, under "training"."""


class ExportFormat(Protocol):
    """What the trainer must know about one kind of model folder in order to check an export."""

    @property
    def files(self) -> Sequence[str]:
        """The paths of all files that an export writes, relative to the output folder."""

    @property
    def options(self) -> Mapping[str, Any]:
        """The options that the caller chose for the export, as its notes would record them."""

    def check(self, folder: Path) -> bool:
        """Returns whether the export passes its checksums. It may first finish a killed export."""

    def update_config(self, folder: Path, notes: Notes) -> None:
        """Rewrites config.json as an export with these notes would write it now."""


def model_input(model: LanguageModel | None) -> Path | None:
    """Returns the folder that a model was loaded from, if any, to list among a run's inputs."""
    if model is None or not Path(model.name).is_absolute():
        return None
    return Path(model.name)


class RunFolder:
    """The output folder of one training run.

    Attributes:
        path: The folder.
        state: Its `training` subfolder.
        checkpoints: The checkpoints in `state`.
        must_prove_text: Whether version 0.1.0 began a run here with the same settings, but with
            other files or reading flags. It counts as the same run if `check_text` finds that
            the text gives the same tokens.
    """

    def __init__(
        self, output: PathLike, identity: dict[str, Any], export: ExportFormat, overwrite: bool
    ) -> None:
        """Looks at the folder without changing it.

        Args:
            output: The folder's path.
            identity: The values that decide the run's weights.
            export: The kind of model that the run exports.
            overwrite: Whether the folder may hold other files, or another run that has no model.
        """
        self._overwrite = overwrite
        self._output = output
        self.path = expand_home(output)
        self.state = self.path / STATE
        self.checkpoints = Checkpoints(self.state / "checkpoints")
        self._identity = identity
        self._export = export
        self._job = JobFolder(self.state, "run.json")
        self.must_prove_text = False
        if stored_text.has_stored_text(self.state) and self.checkpoints.steps() and not overwrite:
            recorded = self._state_identity() or {}
            changed = {name for name in identity if identity[name] != recorded.get(name)}
            self.must_prove_text = bool(changed) and changed.issubset(_TEXT_DIGESTS)

    @contextlib.contextmanager
    def claimed(self, inputs: Sequence[PathLike | None]) -> Iterator[None]:
        """Locks the folder against other runs for the duration of the block.

        Args:
            inputs: The files and folders that the run reads, which it must not write over.

        Raises:
            InputError: If this run may not write in the folder.
        """
        self._check(inputs)
        with self._job.locked(remove_if_emptied=True):
            self._check(inputs)  # another run may have ended here in the meantime
            for name in self._export.files:
                if (self.path / name).parent.exists():
                    check_writable(self.path / name)
                    remove_temporaries(self.path / name)
            yield

    def exported_notes(self) -> Notes | None:
        """Returns the notes of this run's export, or None if the folder has no undamaged export."""
        if self._holds_this_run() and not self._holds_other_config():
            return self._notes() if self._export.check(self.path) else None
        return None

    def saved_steps(self) -> list[int]:
        """Returns the steps of this run's checkpoints, newest first."""
        return self.checkpoints.steps() if self._holds_this_run() else []

    def check_text(self, train: Corpus, dev: Corpus, exported: Notes | None) -> None:
        """Refuses to resume the run on other sentences than those that it began with."""
        if not self.saved_steps():
            return
        if self.must_prove_text:
            parts = ("train", train), ("dev", dev)
            differs = not all(stored_text.is_stored(self.state, *part) for part in parts)
        elif stored_text.has_stored_text(self.state):
            differs = stored_text.has_other_size(self.state, train)
        else:
            differs = (exported or {}).get("sentences", len(train)) != len(train)
        if differs:
            raise InputError(
                f"cannot resume {self._output}: it was begun on other sentences; choose another "
                "output or, if the files are the same, give the --format, --column, --header or "
                "--encoding that reads them as before"
            )

    def begin(self, kept: KeptFiles) -> None:
        """Removes the files of any other run, and records this run's identity and kept files.

        Because it deletes files, call it only after the input has been read without error.
        """
        holds_this_run = self._holds_this_run()
        if not holds_this_run:
            self.checkpoints.remove()
            (self.state / CHECKSUMS).unlink(missing_ok=True)
        if not holds_this_run or self._holds_other_config():
            for name in self._export.files:
                (self.path / name).unlink(missing_ok=True)
        self._job.record(self._identity)
        kept.save()

    def make_shareable(self, exported: Notes | None) -> None:
        """Removes the text and the absolute paths that version 0.1.0 left in the folder."""
        for name in stored_text.FILES:
            (self.state / name).unlink(missing_ok=True)
        self.checkpoints.erase_paths()
        if exported is not None:
            self._export.update_config(self.path, exported | {IDENTITY: self._identity})

    def _check(self, inputs: Sequence[PathLike | None]) -> None:
        """Raises `InputError` if this run may not write in the folder."""
        is_same_job = self._holds_this_run() and not self._holds_other_config()
        changes = (describe_changes(old, self._identity) for old in self._recorded_identities())
        check_folder_output(
            self._output,
            [STATE, *self._export.files],
            overwrite=self._overwrite or self._holds_no_work(),
            is_same_job=is_same_job,
            inputs=inputs,
            differences=next(filter(None, changes), ""),
        )
        if is_same_job:
            return
        for name in self._export.files:
            if Path(name).name == WEIGHTS and (self.path / name).exists():
                raise InputError(
                    f"{self.path / name} holds weights, which are never replaced; "
                    "choose another output"
                )
        holds_files = any(path.name != LOCK for path in self.state.glob("[!.]*"))
        if holds_files and self._state_identity() is None:
            raise InputError(
                f"{self.state} holds files that no training run wrote; choose another output"
            )

    def _holds_this_run(self) -> bool:
        """Returns whether the folder records an identity, and only that of this run."""
        if self.must_prove_text:
            return True
        recorded = self._recorded_identities()
        return bool(recorded) and not any(describe_changes(old, self._identity) for old in recorded)

    def _holds_no_work(self) -> bool:
        """Returns whether the folder holds at most a state without any checkpoint."""
        holds_only_state = all(path == self.state for path in self.path.glob("*"))
        return holds_only_state and not self.checkpoints.steps()

    def _holds_other_config(self) -> bool:
        """Returns whether there is a config.json that a run with these settings did not write."""
        notes = self._notes()
        if notes is None or IDENTITY in notes:  # an identity is compared as a whole elsewhere
            return False
        # Version 0.1.0 noted the settings, except that "sentences" was the number that it found.
        shared = (notes.keys() & self._identity.keys()) - {"sentences"}
        return not shared or any(notes[name] != self._identity[name] for name in shared)

    def _recorded_identities(self) -> list[dict[str, Any]]:
        recorded = self._state_identity(), (self._notes() or {}).get(IDENTITY)
        return [identity for identity in recorded if identity and isinstance(identity, dict)]

    def _state_identity(self) -> dict[str, Any] | None:
        try:
            return self._job.identity()
        except NewerFormatError:
            raise
        except InputError:
            return None

    def _notes(self) -> Notes | None:
        """Returns the notes in config.json: {} if it has none, or None if it cannot be read."""
        try:
            notes = read_json(self.path / CONFIG).get("training")
        except (InputError, OSError):
            return None
        return notes if isinstance(notes, dict) else {}
