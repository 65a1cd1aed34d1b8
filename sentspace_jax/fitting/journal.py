"""Finished sentences, saved as they come so that an interrupted job can resume."""

import contextlib
import copy
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sentspace_jax.errors import InputError
from sentspace_jax.fitting.results import Outcomes, names
from sentspace_jax.status import Status
from sentspace_jax.storage.job_folder import LOCK, JobFolder
from sentspace_jax.storage.records import (
    check_format_version,
    describe_changes,
    read_json,
    write_json,
)

FORMAT_VERSION = 1
_SECONDS_BETWEEN_SYNCS = 5.0


class Journal:
    """An append-only file of fixed-size records, each ending in its own CRC-32."""

    def __init__(self, folder: Path, dim: int) -> None:
        self._folder = folder
        self._path = folder / "rows.bin"
        self._synced = time.monotonic()
        self._keys = np.zeros(0, np.int64)
        self._record = np.dtype(
            [
                ("key", "<i8"),
                ("z", "<f4", (dim,)),
                ("status", "S24"),
                ("loss", "<f4"),
                ("margin", "<f4"),
                ("evaluations", "<i4"),
            ]
        )

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, dim: int, identity: dict[str, Any]) -> Iterator["Journal"]:
        """Locks the folder. Refuses if it holds finished rows of a job other than `identity`."""
        identity = identity | {"static_fields": True}
        with JobFolder(folder).locked():
            journal = cls(folder, dim)
            record = folder / "job.json"
            if journal._path.exists() and journal._path.stat().st_size:
                before = read_json(record)
                check_format_version(record, before.pop("format_version", None), FORMAT_VERSION)
                if changes := describe_changes(before, _comparable(identity, before)):
                    raise InputError(f"cannot resume: {changes}; remove {folder} to start again")
            else:
                write_json(record, {"format_version": FORMAT_VERSION, **identity})
                journal._path.touch()
            try:
                yield journal
            except InputError:
                if not journal._path.stat().st_size:
                    journal.remove()
                raise

    def with_keys(self, keys: Sequence[int]) -> "Journal":
        """The same file, for sentences whose rows have these keys."""
        journal = copy.copy(self)
        journal._keys = np.array(keys, np.int64)
        return journal

    def replay(self) -> Iterator[Outcomes]:
        """Yields the intact records, and cuts off a last one that a kill left incomplete."""
        size = self._record.itemsize + 4
        rows = {key: row for row, key in enumerate(self._keys.tolist())}
        with self._path.open("r+b") as file:
            while len(chunk := file.read(size)) == size:
                key, z, status, *measures = np.frombuffer(chunk[:-4], self._record)[0]
                if key in rows and chunk == _sealed(chunk[:-4]):
                    row = rows[key], z, Status(status.decode()).code, *measures
                    yield Outcomes(*(np.array([value]) for value in row))
            file.truncate(file.tell() - len(chunk))

    def append(self, outcomes: Outcomes) -> None:
        """Survives a kill at once, and a power cut after a few seconds."""
        if not len(outcomes.row):
            return
        columns = outcomes._replace(row=self._keys[outcomes.row], status=names(outcomes.status))
        records = np.empty(len(outcomes.row), self._record)
        for name, column in zip(self._record.names or (), columns, strict=True):
            records[name] = column
        try:
            with self._path.open("ab") as file:
                file.write(b"".join(_sealed(record.tobytes()) for record in records))
                if time.monotonic() - self._synced > _SECONDS_BETWEEN_SYNCS:
                    file.flush()
                    os.fsync(file.fileno())
                    self._synced = time.monotonic()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from error

    def remove(self) -> None:
        """Deletes its own files, once the rows are safe elsewhere, and the folder if empty."""
        with contextlib.suppress(OSError):
            for name in (self._path.name, "job.json", LOCK):
                (self._folder / name).unlink(missing_ok=True)
            self._folder.rmdir()


def _comparable(identity: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """The job as the journal's writer would have described it.

    Version 0.1.0 left out static fields, and gave a custom objective no shortlist or handicap.
    """
    if "static_fields" in before:
        return identity
    known = {name: value for name, value in identity.items() if "static" not in name.split(".")[1:]}
    del known["static_fields"]
    if before.get("objective") not in ("Margin", "Likelihood"):
        known |= {name: before[name] for name in ("shortlist", "handicap") if before.get(name) == 0}
    return known


def _sealed(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(4, "little")
