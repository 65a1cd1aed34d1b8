"""An encoding job's finished rows, saved as they come so that it can resume."""

import contextlib
import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.storage.job_folder import JobFolder

_ROWS = "rows.bin"
_SECONDS_BETWEEN_SYNCS = 5.0
FIELDS = {"z": "<f4", "status": "S24", "loss": "<f4", "margin": "<f4", "evaluations": "<i4"}


class Journal:
    """An append-only file of fixed-size records: a key, the `FIELDS`, and their CRC-32."""

    def __init__(self, path: Path, dim: int) -> None:
        self._path, self._synced = path, time.monotonic()
        fields = [(name, kind, (dim,) if name == "z" else ()) for name, kind in FIELDS.items()]
        self._record = np.dtype([("key", "<i8", ()), *fields])

    def replay(self) -> Iterator[np.void]:
        """Yields the intact records, and cuts off a last one that a kill left incomplete."""
        size = self._record.itemsize + 4
        with self._path.open("r+b") as file:
            while len(chunk := file.read(size)) == size:
                if chunk == _sealed(chunk[:-4]):
                    yield np.frombuffer(chunk[:-4], self._record)[0]
            file.truncate(file.tell() - len(chunk))

    def append(self, keys: np.ndarray, fields: dict[str, np.ndarray]) -> None:
        """Survives a kill at once, and a power cut after a few seconds."""
        records = np.rec.fromarrays([keys, *(fields[name] for name in FIELDS)], self._record)
        try:
            with self._path.open("ab") as file:
                file.write(b"".join(_sealed(record.tobytes()) for record in records))
                if time.monotonic() - self._synced > _SECONDS_BETWEEN_SYNCS:
                    file.flush()
                    os.fsync(file.fileno())
                    self._synced = time.monotonic()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error


@contextlib.contextmanager
def resumable_file(path: Path, identity: dict[str, Any]) -> Iterator[Path]:
    """The work in the job folder `path`, which is removed once the block has put it elsewhere."""
    rows = path / _ROWS
    with JobFolder(path).locked(remove_if_emptied=True) as folder:
        if rows.exists() and rows.stat().st_size:
            folder.check_resumable(_as_recorded(identity, folder.identity() or {}))
        else:
            folder.record(identity | {"static_fields": True})
            rows.touch()
        try:
            yield rows
        except InputError:
            if not rows.stat().st_size:
                _remove(folder, rows)
            raise
        _remove(folder, rows)


def holds_first_release_rows(path: Path) -> bool:
    """Whether the job folder `path` has rows, and version 0.1.0 began it."""
    rows = path / _ROWS
    has_rows = rows.exists() and rows.stat().st_size
    return bool(has_rows) and "static_fields" not in (JobFolder(path).identity() or {})


def is_recorded(path: Path, identity: dict[str, Any]) -> bool:
    """Whether the job folder `path` is this very job's."""
    folder = JobFolder(path)
    return not folder.changes(_as_recorded(identity, folder.identity() or {}))


def _as_recorded(identity: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """The job as the journal's writer would have described it.

    Version 0.1.0 left out static fields, and gave a custom objective no shortlist or logit bias.
    """
    if "static_fields" in before:
        return identity | {"static_fields": True}
    known = {name: value for name, value in identity.items() if "static" not in name.split(".")[1:]}
    if before.get("objective") not in ("Margin", "Likelihood"):
        known |= {name: before[name] for name in ("shortlist", "handicap") if before.get(name) == 0}
    return known


def _remove(folder: JobFolder, rows: Path) -> None:
    """Only its own files."""
    with contextlib.suppress(OSError):
        for name in (rows.name, folder.record_name):
            (folder.path / name).unlink(missing_ok=True)


def _sealed(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(4, "little")
