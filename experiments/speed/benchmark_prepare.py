"""Measures how the time and memory of `sentspace prepare` grow with the amount of text.

The launcher prints a table with a row for each of --lines.
"""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from sentspace_jax.analysis.meters import Usage, measure
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.text.reading import TextFile, iter_sentences


def measure_preparation(source: str, lines: int) -> Usage:
    """Runs `sentspace prepare` on the first lines of a file, in a new process.

    Args:
        source: A text file with one paragraph a line.
        lines: The number of lines to prepare.

    Returns:
        The seconds and the peak memory of the command, including its worker processes.
    """
    check_integer("lines", lines, 1)
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "text.txt")
        written = 0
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
    """Prints the time and the peak memory for each of --lines."""
    print("| Lines | Seconds | Peak memory, all processes |\n|---|---|---|")
    for lines in launching.numbers("lines", int):
        usage = measure_preparation(flags.FLAGS.file, lines)
        print(f"| {lines:,} | {usage.seconds:.1f} | {usage.peak_bytes / 1e6:.0f} MB |")


if __name__ == "__main__":
    flags.DEFINE_string("file", None, "A text file with one paragraph a line.", required=True)
    flags.DEFINE_list(
        "lines",
        "20000,200000",
        "The number of lines that each run takes from the start of the file.",
    )
    launching.launch(run)
