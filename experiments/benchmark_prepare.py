"""Measures how the time and memory of `sentspace prepare` grow with the text."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import launching
from absl import flags

from sentspace_jax.analysis.meters import Usage, measure
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.text.reading import TextFile, iter_sentences


def measure_preparation(source: str, lines: int) -> Usage:
    """Prepares the first `lines` lines in a new process. Its workers' memory counts too."""
    check_integer("lines", lines, 1)
    with tempfile.TemporaryDirectory() as folder:
        text, written = Path(folder, "text.txt"), 0
        with text.open("w", encoding="utf-8") as file:
            read = iter_sentences(TextFile(source, format="text"), held=False)
            for line in itertools.islice(read, lines):
                print(line.text, file=file)
                written += 1
        if written < lines:
            raise InputError(f"{source} has only {written:,} lines")
        command = [sys.executable, "-m", "sentspace_jax", "prepare", str(text)]
        command += ["--output", str(Path(folder, "corpus"))]
        with measure(children=True) as usage:
            done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise InputError(done.stderr.strip().splitlines()[-1])
    return usage


def run() -> None:
    print("| Lines | Seconds | Peak memory, all processes |\n|---|---|---|")
    for lines in launching.numbers("lines", int):
        usage = measure_preparation(flags.FLAGS.file, lines)
        print(f"| {lines:,} | {usage.seconds:.1f} | {usage.peak_bytes / 1e6:.0f} MB |")


if __name__ == "__main__":
    flags.DEFINE_string("file", None, "Text with one paragraph a line.", required=True)
    flags.DEFINE_list("lines", "20000,200000", "How many of its first lines each run takes.")
    launching.launch(run)
