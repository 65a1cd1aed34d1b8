"""What `sentspace prepare` takes for a given amount of text."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from sentspace_jax.analysis.meters import Usage, measure
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading import iter_lines


def measure_preparation(source: PathLike, lines: int) -> Usage:
    """Prepares the first `lines` lines in a new process. Its workers' memory counts too."""
    check_integer("lines", lines, 1)
    with tempfile.TemporaryDirectory() as folder:
        text, written = Path(folder) / "text.txt", 0
        with text.open("w", encoding="utf-8") as file:
            for line in itertools.islice(iter_lines(source), lines):
                written += bool(file.write(line.text + "\n"))
        if written < lines:
            raise InputError(f"{source} has only {written:,} lines")
        command = [sys.executable, "-m", "sentspace_jax", "prepare", str(text), "--output", folder]
        with measure(children=True) as usage:
            done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InputError(done.stderr.strip().splitlines()[-1])
    return usage
