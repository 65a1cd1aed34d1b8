"""Measures how the time and memory of `prepare` grow with the text."""

import launching
from absl import flags

from sentspace_jax.analysis.preparation_benchmark import measure_preparation

FILE = flags.DEFINE_string("file", None, "Text with one paragraph a line.", required=True)
flags.DEFINE_list("lines", "20000,200000", "How many of its first lines each run takes.")


def run() -> None:
    print("| Lines | Seconds | Peak memory, all processes |\n|---|---|---|")
    for lines in launching.numbers("lines", int):
        usage = measure_preparation(FILE.value, lines)
        print(f"| {lines:,} | {usage.seconds:.1f} | {usage.peak_bytes / 1e6:.0f} MB |")


if __name__ == "__main__":
    launching.launch(run)
