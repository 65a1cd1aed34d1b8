"""The journal in which an encoding saves each row as it finishes, so that the job can resume."""

import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_SECONDS_BETWEEN_SYNCS = 5.0
FIELDS = {"z": "<f4", "status": "S24", "loss": "<f4", "margin": "<f4", "evaluations": "<i4"}


class Journal:
    """An append-only file of records, each with a row's key, its `FIELDS` and their CRC-32.

    Args:
        path: The file.
        dim: The size of z, which fixes the size of a record.
    """

    def __init__(self, path: Path, dim: int) -> None:
        self._path = path
        self._synced = time.monotonic()
        fields = [(name, kind, (dim,) if name == "z" else ()) for name, kind in FIELDS.items()]
        self._record = np.dtype([("key", "<i8", ()), *fields])

    def replay(self) -> Iterator[np.void]:
        """Yields the intact records, and cuts off a last record that a kill left incomplete."""
        size = self._record.itemsize + 4
        with self._path.open("r+b") as file:
            while len(chunk := file.read(size)) == size:
                if chunk == _sealed(chunk[:-4]):
                    yield np.frombuffer(chunk[:-4], self._record)[0]
            file.truncate(file.tell() - len(chunk))

    def append(self, keys: np.ndarray, fields: dict[str, np.ndarray]) -> None:
        """Appends finished rows to the file.

        The rows survive a kill at once. They survive a power cut once the file has been synced,
        which an append does if the last sync was more than a few seconds ago.

        Args:
            keys: The numbers by which the job knows the N rows.
            fields: An array with N rows for each name in `FIELDS`.
        """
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


def _sealed(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(4, "little")
