"""Measures how reading time grows in each file format, and what refusing a huge file costs.

The launcher writes its test files to a temporary folder, and prints two tables.
"""

import gzip
import io
import itertools
import json
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from statistics import mean, median

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from sentspace_jax.analysis.meters import measure
from sentspace_jax.errors import InputError, needs_extra

with needs_extra("study,parquet"):
    import pandas as pd
    import pyarrow.parquet

Writer = Callable[[list[str], Path], object]


def _table(texts: list[str]) -> pd.DataFrame:
    return pd.DataFrame({"id": range(len(texts)), "text": texts})


def _documents(start: str, each: Callable[[str], str], end: str = "") -> Writer:
    """Returns a writer of documents with ten texts each.

    Args:
        start: What opens a document, with `{}` for its number.
        each: Spells one text.
        end: What closes a document.
    """

    def write(texts: list[str], path: Path) -> None:
        with path.open("w", encoding="utf-8") as file:
            for at in range(0, len(texts), 10):
                file.writelines([start.format(at), *map(each, texts[at : at + 10]), end])

    return write


WRITERS: dict[str, Writer] = {
    "txt": _documents("", "{}\n".format),
    "csv.gz": lambda texts, path: _table(texts).to_csv(path, index=False),
    "jsonl": lambda texts, path: _table(texts).to_json(path, orient="records", lines=True),
    "json": lambda texts, path: _table(texts).to_json(path, orient="records"),
    "parquet": lambda texts, path: _table(texts).to_parquet(path),
    "xlsx": lambda texts, path: _table(texts).to_excel(path, index=False),
    "sgm": _documents(
        '<doc docid="{}">\n', lambda text: f"<seg>{escape(text)}</seg>\n", "</doc>\n"
    ),
    "conllu": _documents("# newdoc\n", lambda text: f"# text = {text}\n1" + "\t_" * 9 + "\n\n"),
}


def time_reading(texts: list[str], suffix: str, count: int, folder: Path) -> tuple[float, float]:
    """Times reading a file of `count` texts, and one with a tenth of them.

    Each of five rounds reads the small file ten times, so that both files meet as much of a
    machine's noise.

    Args:
        texts: The sentences, which are repeated as needed.
        suffix: The format, as a key of `WRITERS`.
        count: The number of texts in the large file.
        folder: Where the files are written.

    Returns:
        The seconds for the large file, and their ratio to those for the small one. Both are
        medians over the rounds.
    """
    paths = {size: folder / f"{size}.{suffix}" for size in (count // 10, count)}
    for size, path in paths.items():
        # Without the numbers, repeated texts would compress to almost nothing.
        numbered = (f"{at} {text.strip()}" for at, text in enumerate(itertools.cycle(texts)))
        WRITERS[suffix](list(itertools.islice(numbered, size)), path)

    def seconds(size: int) -> float:
        start = time.perf_counter()
        if len(ss.read_sentences(paths[size])) != size:
            raise InputError(f"{paths[size].name} did not give its {size:,} texts back")
        return time.perf_counter() - start

    times = []
    ratios = []
    for _ in range(5):
        times.append(seconds(count))
        ratios.append(times[-1] / mean(seconds(count // 10) for _ in range(10)))
    return median(times), median(ratios)


def huge_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """Writes small files that are past a limit once unpacked, and yields each with a label."""
    path = folder / "huge"
    line = "A sentence that comes again and again.\n"
    path.write_bytes(gzip.compress(line.encode() * (2**24 // len(line))) * 256)
    yield "gzip of 4 GiB", path
    path.write_bytes(gzip.compress(b"a\n" * 30_000_000))
    yield "gzip of 30,000,000 lines", path
    path.write_bytes(gzip.compress(json.dumps([{"text": ""}] * 7_000_000).encode() + b" " * 10**7))
    yield "gzip of a JSON array of 108,000,000 characters", path
    path.write_text('{"text": "a"}\n' + "[" * 900_000)
    yield "JSON nested 900,000 deep", path
    column = pyarrow.DictionaryArray.from_arrays([0] * 10_000, [line * 20_000])
    pyarrow.parquet.write_table(pyarrow.table({"text": column}), path, store_schema=False)
    yield "Parquet of 7 GiB", path
    book = io.BytesIO()
    _table([line]).to_excel(book)
    with zipfile.ZipFile(book) as small, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as large:
        for name in small.namelist():
            with large.open(name, "w", force_zip64=True) as part:
                part.write(small.read(name))
                if "sheet1" in name:
                    part.writelines([b" " * 2**24] * 128)
    yield "Workbook of 2 GiB", path


def run() -> None:
    """Prints a table of reading times, and one of what each refusal costs."""
    texts = ss.read_sentences(flags.FLAGS.file)
    count = flags.FLAGS.count
    with tempfile.TemporaryDirectory() as name:
        print(f"| Format | {count:,} texts | Against a tenth of them |")
        for suffix in WRITERS:
            seconds, ratio = time_reading(texts, suffix, count, Path(name))
            print(f"| `.{suffix}` | {seconds:.1f} s | {ratio:.1f} times |", flush=True)
        print("\n| Refused by `sentspace score` | On disk | Time | Peak memory |")
        for label, path in huge_files(Path(name)):
            with measure(children=True) as usage:
                command = [sys.executable, "-m", "sentspace_jax", "score", str(path), "--quiet"]
                done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode != 2:
                raise InputError(f"{label} was not refused: {done.stderr}")
            sizes = path.stat().st_size / 1e6, usage.seconds, usage.peak_bytes / 1e6
            print("| {} | {:.1f} MB | {:.1f} s | {:.0f} MB |".format(label, *sizes), flush=True)


if __name__ == "__main__":
    flags.DEFINE_string(
        "file",
        None,
        "A file of sentences, which are repeated to fill the test files.",
        required=True,
    )
    flags.DEFINE_integer(
        "count",
        200_000,
        "The number of texts in the larger test file of each format.",
        lower_bound=10,
    )
    launching.launch(run)
