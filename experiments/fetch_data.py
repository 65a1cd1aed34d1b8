"""Rebuilds the evaluation data from its public sources, and holds each file to our checksum."""

import functools
import hashlib
import http.client
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path

import launching
from absl import flags
from data_sources import SETS, DataSet, File
from launching import FLAGS

from sentspace_jax.errors import InputError, check_choice, refusing_damage
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.storage.files import atomic_write, expand_home
from sentspace_jax.text.display import printable

_PAUSES = 2, 10, 60  # seconds before each new try: a set may take hundreds of requests
_PASSING = 429, 500, 502, 503, 504


def download(source: str, mirror: str, timeout: float) -> bytes:
    """Tries again while the server says that it is busy."""
    url, pauses = f"{mirror.rstrip('/')}/{source}", iter(_PAUSES)
    while True:
        try:
            with urllib.request.urlopen(url, timeout=timeout) as response:
                return response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            if getattr(error, "code", None) not in _PASSING or not (pause := next(pauses, 0)):
                cause = getattr(error, "reason", error)
                raise InputError(f"cannot download {url}: {cause}") from error
        time.sleep(pause)


def rebuild(path: Path, file: File, read: Callable[[str], bytes], overwrite: bool) -> str:
    """Writes the file only if it has our checksum, and says what became of it."""
    if path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == file.sha256:
        return "already right"
    if not file.sources:
        state = "differs from ours, and " if path.exists() else ""
        return f"{state}cannot be rebuilt, as no recipe is known; ours has SHA-256 {file.sha256}"
    if path.exists() and not overwrite:
        raise InputError("it exists and differs from ours; give --overwrite to replace it")
    with progress_bar(path.name, file.sources, unit="files", shown=len(file.sources) > 1) as bar:
        sources = [read(source) for source in bar]
    with refusing_damage("its source"):
        content = file.make(*sources)
    if (found := hashlib.sha256(content).hexdigest()) != file.sha256:
        raise InputError(f"its SHA-256 would be {found}, not {file.sha256}")
    path.parent.mkdir(exist_ok=True)
    with atomic_write(path) as output:
        output.write(content)
    return "written"


def fetch(
    sets: Mapping[str, DataSet], output: Path, mirror: str, timeout: float, overwrite: bool = False
) -> None:
    """Tries every file, and only then raises for those that failed."""
    if not mirror.startswith(("https://", "http://", "file:")):
        raise InputError(f"--mirror must begin with https://, http:// or file:, not {mirror!r}")
    output.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name, one in sets.items():
        print(f"{name}: {one.credit}. Licence: {one.licence}.", flush=True)
        read = functools.cache(functools.partial(download, mirror=mirror, timeout=timeout))
        for path, file in one.files.items():
            try:
                outcome = rebuild(output / path, file, read, overwrite)
            except (InputError, OSError) as error:
                failures += 1
                print(printable(f"error: {path}: {error}"), file=sys.stderr, flush=True)
            else:
                print(f"  {path}: {outcome}", flush=True)
    if failures:
        raise InputError(f"{failures} of the files failed; another run tries only those")


def run() -> None:
    for name in FLAGS.sets or [""]:
        check_choice("each of --sets", name, SETS)
    chosen = {name: SETS[name] for name in FLAGS.sets}
    fetch(chosen, expand_home(FLAGS.output), FLAGS.mirror, FLAGS.timeout, FLAGS.overwrite)


if __name__ == "__main__":
    flags.DEFINE_string("output", None, "It gets a folder for each set.", required=True)
    flags.DEFINE_list("sets", list(SETS), "Which to rebuild. wikipedia downloads about 250 MB.")
    flags.DEFINE_string(
        "mirror", "https://raw.githubusercontent.com", "It serves OWNER/REPOSITORY/COMMIT/PATH."
    )
    flags.DEFINE_integer("timeout", 60, "Seconds to wait for a silent server.", 1, 3600)
    launching.define_overwrite_flag()
    launching.launch(run)
