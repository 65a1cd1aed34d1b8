"""An encoding job's vector file: writing it, and recognising it when the job is run again."""

import dataclasses
import json
import logging
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.jobs import hosts
from sentspace_jax.status import Status
from sentspace_jax.storage.arrays import read_archive
from sentspace_jax.storage.files import remove_temporaries
from sentspace_jax.storage.job_record import JobRecord, unfinished_job
from sentspace_jax.storage.outputs import OVERWRITE_ADVICE, check_still_free
from sentspace_jax.storage.prompts import StoredPrompts
from sentspace_jax.storage.recipe_record import read_recipe
from sentspace_jax.storage.records import describe_changes, digest, parse_json
from sentspace_jax.storage.vector_file import is_vector_file, text_checksum, z_checksum
from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class JobOutput:
    """The vector file that a job is to write.

    Attributes:
        path: The file, whose name has passed `check_file_output`.
        overwrite: Whether the job may replace a file, or the unfinished work of another job.
        verify: Decodes vectors and returns each text's status, as `SentenceSpace.verify` does.
    """

    path: Path
    overwrite: bool
    verify: Callable[[Vectors], list[Status]]

    @property
    def work_folder(self) -> Path:
        """The folder in which this host keeps the job's unfinished work."""
        return work_folder(self.path)

    def has_work_with(
        self,
        prompts: StoredPrompts,
        texts: Iterable[str | Sequence[int]],
        job: Callable[[], JobRecord],
    ) -> bool:
        """Tells whether a job with these prompts and texts would go on with existing work.

        Args:
            prompts: The record of the job's prompts.
            texts: The `content` of each of its examples.
            job: Makes the job's record. It is called only if unfinished work has these prompts.
        """
        settings = prompt_settings(prompts)
        begun = unfinished_job(self.work_folder)
        if begun is not None:
            return settings.items() <= begun.settings.items() and not begun.changes(job())
        # A finished file needs no closer look: `finished_vectors` will accept it or refuse it.
        if self.overwrite or jax.process_count() > 1 or not self.path.is_file():
            return False
        if not is_vector_file(self.path):
            return False
        saved = Vectors.load(self.path)
        return prompt_settings(saved.framing) == settings and _has_texts(saved, texts)

    def finished_vectors(
        self, job: JobRecord, texts: Iterable[str | Sequence[int]], lines: np.ndarray
    ) -> Vectors | None:
        """Returns the file's vectors if this very job wrote it, or None if the job has to run.

        The first host decides, and sends the vectors to the others, which need not share its
        file system.

        Args:
            job: The record of the job.
            texts: The `content` of each of its N examples.
            lines: [N], the line on which each text began in its file.

        Raises:
            InputError: If any other file is in the way, and may not be overwritten.
        """
        finished = None
        if jax.process_index() == 0:
            remove_temporaries(self.path)
            if self.path.exists() and not self.overwrite:
                finished = self._load_if_same(job, texts, lines)
                logger.info(f"{self.path} already holds the vectors of this job")
        if jax.process_count() == 1:
            return finished
        content = hosts.from_first_host(b"" if finished is None else self.path.read_bytes())
        if finished is not None or not content:
            return finished
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "copy.npz").write_bytes(content)
            return Vectors.load(Path(folder, "copy.npz"))

    def write(self, vectors: Vectors, job: JobRecord) -> None:
        """Writes the vectors with a note of the job, unless a file has appeared in the meantime."""
        check_still_free(self.path, self.overwrite)
        note = {name: job.settings[name] for name in ("init", "split")}
        vectors.write(self.path, job=json.dumps(note | {"z_checksum": z_checksum(vectors.z)}))

    def _load_if_same(
        self, job: JobRecord, texts: Iterable[str | Sequence[int]], lines: np.ndarray
    ) -> Vectors:
        """Loads the existing file, or refuses it and says how it differs from this job's."""
        refusal = f"{self.path} already exists"
        if not is_vector_file(self.path):
            raise InputError(f"{refusal}; {OVERWRITE_ADVICE}")
        saved = Vectors.load(self.path)
        note = self._note(saved)
        if note is None:
            raise InputError(f"{refusal}, and is not as encode wrote it; {OVERWRITE_ADVICE}")
        is_last = saved.piece == saved.pieces - 1
        if not _has_texts(saved, texts):
            changes = "the texts differ"
        elif saved.line[is_last].tolist() != lines.tolist():
            changes = "the texts stand on other lines"
        elif job.settings["init"] and "init" not in note:
            changes = "it does not record its starts"
        else:
            now = {name: job.settings[name] for name in job.settings.keys() - {"input", "hosts"}}
            changes = describe_changes(_settings_of(saved, note), now)
            if not changes and job.recipe is not None:
                changes = read_recipe(saved.fitting, self.path).changes(job.recipe)
        if changes:
            raise InputError(f"{refusal} and holds another job ({changes}); {OVERWRITE_ADVICE}")
        # Without a checksum, only decoding shows whether z was changed after it was fitted.
        if "z_checksum" not in note and Status.DECODED_DIFFERENTLY in self.verify(saved):
            raise InputError(f"{refusal}, and is not as encode wrote it; {OVERWRITE_ADVICE}")
        return saved

    def _note(self, saved: Vectors) -> dict[str, Any] | None:
        """Returns the note that `write` added, or None if the file is not as a job wrote it."""
        arrays = read_archive(self.path, ["format_version", "job"])
        if arrays["format_version"].item() < 3 and "solver" in saved.fitting:
            return {"split": bool((saved.pieces > 1).any())}  # Formats 1 and 2 have no notes.
        note = parse_json(str(arrays["job"]), self.path) if "job" in arrays else {}
        return note if note.get("z_checksum") == z_checksum(saved.z) else None


def work_folder(output: Path) -> Path:
    """Returns the folder in which this host keeps the unfinished work of a job for `output`."""
    host = jax.process_index()
    return Path(f"{output}.partial-{host}" if host else f"{output}.partial")


def prompt_settings(stored: StoredPrompts) -> dict[str, Any]:
    """Returns the entries of `JobRecord.settings` that describe prompts and the end token."""
    settings: dict[str, Any] = {} if stored.end else {"end": False}
    if stored.prompts is not None:
        settings["prompts"] = f"sha256:{digest(stored.to_json(), 12)}"
        settings["chat"] = stored.chat
    # The digest covers these too, but a refusal can name them.
    if stored.system:
        settings["system"] = repr(stored.system)
    if stored.chat_template_kwargs:
        settings["chat_template_kwargs"] = json.dumps(stored.chat_template_kwargs)
    return settings


def _settings_of(saved: Vectors, note: dict[str, Any]) -> dict[str, Any]:
    """Returns those of its job's `JobRecord.settings` that a finished file shows."""
    return {
        "seed": saved.fitting.get("seed"),
        "model": saved.fingerprint[:12],
        "init": note.get("init"),
        "max_tokens": saved.max_tokens,
        "split": note.get("split"),
        "shared": saved.shared or None,
        **saved.injection,
        **prompt_settings(saved.framing),
    }


def _has_texts(saved: Vectors, texts: Iterable[str | Sequence[int]]) -> bool:
    is_last = saved.piece == saved.pieces - 1
    return saved.text_checksum[is_last].tolist() == [text_checksum(text) for text in texts]
