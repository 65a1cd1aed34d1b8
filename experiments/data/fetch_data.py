"""Rebuilds the evaluation data from its public sources.

A file is written to OUTPUT/SET/ only if its SHA-256 is the one listed in SHA256SUMS, so that it is
the very file on which the published results were measured.
"""

import functools
import hashlib
import http.client
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.launching import FLAGS
from data.data_sources import SETS, DataSet, File
from sentspace_jax.errors import InputError, check_choice, refusing_damage
from sentspace_jax.process.progress import progress_bar
from sentspace_jax.storage.files import atomic_write, expand_home
from sentspace_jax.text.display import printable

# The seconds to wait before each retry. A set may take hundreds of requests, so one can well fail.
_PAUSES = 2, 10, 60
_TEMPORARY_STATUSES = 429, 500, 502, 503, 504


def download(source: str, mirror: str, timeout: float) -> bytes:
    """Downloads MIRROR/SOURCE, and retries a few times if the server reports a temporary error."""
    url = f"{mirror.rstrip('/')}/{source}"
    pauses = iter(_PAUSES)
    while True:
        try:
            with urllib.request.urlopen(url, timeout=timeout) as response:
                return response.read()
        except (OSError, ValueError, http.client.HTTPException) as error:
            pause = next(pauses, None)
            if pause is None or getattr(error, "code", None) not in _TEMPORARY_STATUSES:
                cause = getattr(error, "reason", error)
                raise InputError(f"cannot download {url}: {cause}") from error
        time.sleep(pause)


def rebuild(path: Path, file: File, read: Callable[[str], bytes], overwrite: bool) -> str:
    """Makes one file from its sources, and writes it if it has the expected checksum.

    Args:
        path: Where the file belongs.
        file: Its checksum, its sources and the function that makes it.
        read: Returns the bytes of a source.
        overwrite: Whether a different file at `path` may be replaced.

    Returns:
        A phrase that tells the user what became of the file.

    Raises:
        InputError: If a different file is in the way, or the sources do not give the expected file.
    """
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
    found = hashlib.sha256(content).hexdigest()
    if found != file.sha256:
        raise InputError(f"its SHA-256 would be {found}, not {file.sha256}")
    path.parent.mkdir(exist_ok=True)
    with atomic_write(path) as output:
        output.write(content)
    return "written"


def fetch(
    sets: Mapping[str, DataSet], output: Path, mirror: str, timeout: float, overwrite: bool = False
) -> None:
    """Rebuilds every file of the data sets, and prints each set's credit and licence.

    Args:
        sets: The data sets, by name.
        output: The folder in which the files' paths begin.
        mirror: The URL under which the sources are served.
        timeout: The seconds to wait for a server that sends nothing.
        overwrite: Whether files with the wrong checksum may be replaced.

    Raises:
        InputError: If any file failed. It is raised only after all files have been tried.
    """
    if not mirror.startswith(("https://", "http://", "file:")):
        raise InputError(f"--mirror must begin with https://, http:// or file:, not {mirror!r}")
    output.mkdir(parents=True, exist_ok=True)
    failures = 0
    for name, data_set in sets.items():
        print(f"{name}: {data_set.credit}. Licence: {data_set.licence}.", flush=True)
        read = functools.cache(functools.partial(download, mirror=mirror, timeout=timeout))
        for path, file in data_set.files.items():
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
    """Rebuilds the data sets that --sets names."""
    for name in FLAGS.sets or [""]:  # an empty list is refused like an unknown name
        check_choice("each of --sets", name, SETS)
    chosen = {name: SETS[name] for name in FLAGS.sets}
    fetch(chosen, expand_home(FLAGS.output), FLAGS.mirror, FLAGS.timeout, FLAGS.overwrite)


if __name__ == "__main__":
    launching.define_output_flag("The folder that gets a subfolder for each data set.")
    flags.DEFINE_list(
        "sets", list(SETS), "The data sets to rebuild. The set wikipedia downloads about 250 MB."
    )
    flags.DEFINE_string(
        "mirror",
        "https://raw.githubusercontent.com",
        "The URL that serves GitHub's files, each at OWNER/REPOSITORY/COMMIT/PATH.",
    )
    flags.DEFINE_integer(
        "timeout", 60, "The seconds to wait for a server that sends nothing.", 1, 3600
    )
    launching.define_overwrite_flag()
    launching.launch(run)
