"""An encoding job's finished rows, saved as they come so that it can resume."""

import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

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


def _sealed(record: bytes) -> bytes:
    return record + zlib.crc32(record).to_bytes(4, "little")
