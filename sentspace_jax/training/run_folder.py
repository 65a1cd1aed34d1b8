"""A training run's output folder: whether the run may write in it, and what it already holds.

The folder has two parts. The *export* is the model that people load. The *state*, in `training/`,
is what resuming needs. Each records the run's *identity*, which is all that decides the weights,
so either part is enough to recognise the same run again.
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
IDENTITY = "identity"  # its key in an export's notes

_TEXT_DIGESTS = "training_text", "dev_text"

Notes = dict[str, Any]
"""The record of a run in its export's config.json, under "training"."""


class ExportFormat(Protocol):
    """What the trainer must know of a kind of model, to find that its export is already there."""

    @property
    def files(self) -> Sequence[str]:
        """The paths of all files that an export writes, from the output folder."""

    @property
    def options(self) -> Mapping[str, Any]:
        """What the caller has asked of the export, as its notes would record it."""

    def check(self, folder: Path) -> bool:
        """Whether the export passes its checksums. It may first finish one that was killed."""

    def update_config(self, folder: Path, notes: Notes) -> None:
        """Makes config.json what an export with these notes would write now."""


def model_input(model: LanguageModel | None) -> Path | None:
    """The folder that a loaded model came from, as one of a run's inputs, if it has one."""
    if model is None or not Path(model.name).is_absolute():
        return None
    return Path(model.name)


class RunFolder:
    """The output folder of one run.

    Attributes:
      path: the folder.
      state: its `training` subfolder.
      checkpoints: those in `state`.
      must_prove_text: version 0.1.0 began the run with these settings, but with other files or
        reading flags. It is the same run if `check_text` finds that they give the same tokens.
    """

    def __init__(
        self, output: PathLike, identity: dict[str, Any], export: ExportFormat, overwrite: bool
    ) -> None:
        """`overwrite` says whether the folder may hold other files, or a run that has no model."""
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
        """Refuses a folder that this run must not write in, or else keeps other runs out of it.

        Args:
          inputs: the files and folders that the run reads.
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
        """The notes of this run's export, or None unless the folder holds an undamaged one."""
        if self._holds_this_run() and not self._holds_other_config():
            return self._notes() if self._export.check(self.path) else None
        return None

    def saved_steps(self) -> list[int]:
        """The steps of this run's checkpoints, newest first."""
        return self.checkpoints.steps() if self._holds_this_run() else []

    def check_text(self, train: Corpus, dev: Corpus, exported: Notes | None) -> None:
        """Refuses to go on with other sentences than those that the run was begun with."""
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
        """Makes the folder this run's. Call it once the input has proved good, as it deletes."""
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
        is_same_job = self._holds_this_run() and not self._holds_other_config()
        changes = (describe_changes(one, self._identity) for one in self._recorded_identities())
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
        if self.must_prove_text:
            return True
        recorded = self._recorded_identities()
        return bool(recorded) and not any(describe_changes(one, self._identity) for one in recorded)

    def _holds_no_work(self) -> bool:
        """Whether all that is there was left by a run that ended before its first checkpoint."""
        holds_only_state = all(path == self.state for path in self.path.glob("*"))
        return holds_only_state and not self.checkpoints.steps()

    def _holds_other_config(self) -> bool:
        """Whether there is a config.json that a run with these settings cannot have written."""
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
        """The notes in config.json: empty if it has none, and None if it is missing or damaged."""
        try:
            notes = read_json(self.path / CONFIG).get("training")
        except (InputError, OSError):
            return None
        return notes if isinstance(notes, dict) else {}
