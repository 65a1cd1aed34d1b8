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

from sentspace_jax.errors import InputError, check_format_version, describe_changes
from sentspace_jax.files import LOCK, read_json, sole_use_of, write_json
from sentspace_jax.fitting.driver import Outcome
from sentspace_jax.status import Status

FORMAT_VERSION = 1
_SECONDS_BETWEEN_SYNCS = 5.0


class Journal:
    """An append-only file of fixed-size records, each ending in its own CRC-32."""

    def __init__(self, folder: Path, dim: int) -> None:
        self._folder = folder
        self._path = folder / "rows.bin"
        self._synced = time.monotonic()
        self._keys: Sequence[int] = ()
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
        with sole_use_of(folder):
            journal = cls(folder, dim)
            record = folder / "job.json"
            if journal._path.exists() and journal._path.stat().st_size:
                before = read_json(record)
                check_format_version(record, before.pop("format_version", None), FORMAT_VERSION)
                if changes := describe_changes(before, identity):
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
        journal._keys = keys
        return journal

    def replay(self) -> Iterator[Outcome]:
        """Yields the intact records, and cuts off a last one that a kill left incomplete."""
        size = self._record.itemsize + 4
        rows = {key: row for row, key in enumerate(self._keys)}
        with self._path.open("r+b") as file:
            while len(chunk := file.read(size)) == size:
                key, z, status, *measures = np.frombuffer(chunk[:-4], self._record)[0]
                if key in rows and chunk == _sealed(chunk[:-4]):
                    yield Outcome(rows[key], z, Status(status.decode()), *measures)
            file.truncate(file.tell() - len(chunk))

    def append(self, outcomes: Sequence[Outcome]) -> None:
        """Survives a kill at once, and a power cut after a few seconds."""
        if not outcomes:
            return
        records = np.array([(self._keys[one.row], *one[1:]) for one in outcomes], self._record)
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


def _sealed(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(4, "little")
