"""How a launcher starts: it parses flags, joins other hosts, and reports an error in one line.

This module also defines the flags that several launchers share, and the checks that keep a launcher
from replacing an output by accident.
"""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import app, flags, logging as absl_logging

from sentspace_jax.cli import command, process, sweeping
from sentspace_jax.errors import InputError, MissingExtraError
from sentspace_jax.storage.files import expand_home
from sentspace_jax.storage.job_folder import JobFolder
from sentspace_jax.storage.outputs import check_file_output, check_folder_output
from sentspace_jax.storage.records import digest
from sentspace_jax.text.reading import TextFile

FLAGS = flags.FLAGS

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
"""The repository's folder of example data, from which some flags take their defaults."""

_Number = TypeVar("_Number", int, float)


def _name_missing_extra(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Reports a missing optional dependency in one line, and any other exception as usual.

    A launcher's imports run before `launch` is called, so only an exception hook can catch them.
    """
    if not isinstance(error, MissingExtraError):
        return sys.__excepthook__(kind, error, trace)
    print(f"sentspace: error: {error}", file=sys.stderr)
    sys.exit(2)


sys.excepthook = _name_missing_extra


def launch(run: Callable[[], object], *, quiet: bool = False) -> None:
    """Parses the flags, calls `run`, and exits with the status that `sentspace` would give.

    Args:
        run: The launcher's work. It reads its settings from `FLAGS`.
        quiet: Whether to show only warnings, and no notices of what the process is doing.
    """
    level = logging.WARNING if quiet else logging.INFO

    def checked(argv: Sequence[str]) -> int:
        absl_logging.set_verbosity(absl_logging.WARNING)  # hides JAX's and orbax's notes
        with process.among_hosts(FLAGS), process.command_streams(level):
            if argv[1:]:
                raise InputError(f"unexpected argument {argv[1]}")
            _expand_homes()
            run()
        return 0

    # absl's --help lists only the main module's flags, so the main module adopts the shared ones.
    for module in ("common.study_flags", "common.launching"):
        for flag in FLAGS.get_flags_for_module(module):
            FLAGS.register_key_flag_for_module(sys.argv[0], flag)
    app.run(lambda argv: process.run_reporting_errors(lambda: checked(argv)), flags_parser=_parse)


def _expand_homes() -> None:
    """Expands the ~ in flags such as --output=~/runs, which a shell leaves unexpanded."""

    def expanded(value: Any) -> Any:
        if isinstance(value, list):
            return [expanded(entry) for entry in value]
        if not isinstance(value, str):
            return value
        return re.sub(
            r"(?:^|(?<==))~[\w.-]*(?=/)|^~$", lambda home: str(expand_home(home[0])), value
        )

    for name in FLAGS:
        if FLAGS[name].present and expanded(FLAGS[name].value) != FLAGS[name].value:
            FLAGS[name].value = expanded(FLAGS[name].value)


def define_output_flag(
    description: str = "The folder for the results. Run the same command again to resume.",
) -> None:
    """Defines the required flag --output, with `description` as its text in --help."""
    flags.DEFINE_string("output", None, description, required=True)


def define_reviews_flag() -> None:
    """Defines the required flag --reviews, which names the data of the sentiment experiments."""
    flags.DEFINE_list(
        "reviews",
        None,
        "Two files with one review a line: the negative, then the positive.",
        required=True,
    )


def define_overwrite_flag() -> None:
    """Defines --overwrite, which `check_output` reads."""
    flags.DEFINE_bool("overwrite", False, "Replace an output that already exists.")


def check_output(path: str | Path, *suffixes: str, inputs: Sequence[str] = ()) -> None:
    """Checks that the launcher may write a file. Call it before the work starts.

    Args:
        path: The file that will be written.
        *suffixes: The suffixes that the file's name may have, such as ".csv".
        inputs: The launcher's input files, which even --overwrite must not replace.

    Raises:
        InputError: If the file has the wrong suffix, is an input, or exists without --overwrite.
    """
    check_file_output(path, suffixes, overwrite=FLAGS.overwrite, inputs=inputs)


def make_output_folder(folder: str | Path) -> None:
    """Makes an output folder, which may already hold the files of other launchers."""
    check_folder_output(folder, [], is_same_job=True).mkdir(parents=True, exist_ok=True)


def claim_results(
    folder: Path, experiment: str, names: Sequence[str], free_flags: Sequence[str] = ()
) -> str:
    """Takes over the result files of a launcher that resumes and rewrites them as it goes.

    The file EXPERIMENT.job.json in the folder records the flags that were given, and the content of
    the files that they name. If that record matches this run, the results stay and the run resumes.
    Otherwise the results belong to another job, and are deleted if --overwrite allows it.

    Args:
        folder: The launcher's output folder.
        experiment: The name under which the job is recorded.
        names: The names of the result files within the folder.
        free_flags: The flags that may change without making this a different job.

    Returns:
        A digest that identifies the job.

    Raises:
        InputError: If another job's results exist and --overwrite was not given.
    """
    given = {}
    for name in sorted(set(FLAGS) - {"output", "overwrite", "progress", *free_flags}):
        if FLAGS[name].present:
            value = FLAGS[name].value
            entries = value if isinstance(value, list) else [value]
            given[name] = digest([_content_or_value(entry) for entry in entries], 12)
    make_output_folder(folder)
    job = JobFolder(folder, f"{experiment}.job.json")
    if job.identity() != given:
        for name in names:
            check_output(folder / name, Path(name).suffix)
        for name in names:
            # If this run were killed, a file left in place would later pass for its result.
            (folder / name).unlink(missing_ok=True)
        job.record(given)
    return digest(given)


def _content_or_value(value: Any) -> str:
    """Returns the SHA-256 of the file that a flag's value names, or else the value as text."""
    # `Path.is_file` can raise on text that is no path, and `os.path.isfile` never does.
    if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113
        with Path(value).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return str(value)


def _parse(argv: list[str]) -> list[str]:
    """Parses the flags and returns the other arguments, or exits with a one-line error."""
    try:
        refuse_repeats(argv)
        return FLAGS(argv)
    except (flags.Error, InputError) as error:
        print(f"error: {error} (see --help)", file=sys.stderr)
        sys.exit(2)


def refuse_repeats(argv: Sequence[str]) -> None:
    """Refuses a flag that is given twice, where absl would silently keep the second value.

    Flags inside a --flagfile are not counted, so the command line can still override them.
    """
    names = [word.lstrip("-").partition("=")[0] for word in argv if word.startswith("-")]
    for name in names:
        if names.count(name) > 1 and name in FLAGS and not FLAGS[name].boolean:
            raise InputError(f"--{name} was given twice, and it takes one value or one list")


def numbers(flag: str, kind: type[_Number], texts: Sequence[str] | None = None) -> list[_Number]:
    """Returns the entries of a list flag as numbers.

    Args:
        flag: The flag's name, without dashes.
        kind: `int` or `float`.
        texts: Entries to parse in place of the flag's whole value. Errors still name the flag.
    """
    return sweeping.numbers(flag, kind, getattr(FLAGS, flag) if texts is None else texts)


def named(flag: str) -> dict[str, str]:
    """Returns a list flag's NAME=VALUE entries as a dict. A bare value is its own name."""
    return sweeping.named(flag, getattr(FLAGS, flag))


def define_site_and_margin_flags() -> None:
    """Defines --site and --margin, which are None for the defaults of `encode`."""
    flags.DEFINE_string(
        "site", None, "Where the vector enters the model, as for `sentspace encode`."
    )
    flags.DEFINE_float(
        "margin",
        None,
        "How far each token's logit must lead all others, as for `sentspace encode`.",
    )


def define_reading_flags() -> None:
    """Defines the flags that `text_file` reads, which docs/reference/text-files.md explains."""
    flags.DEFINE_string("format", "auto", "The format of the input text; by default detected.")
    flags.DEFINE_string("column", None, "The column or field of a table that holds the text.")
    flags.DEFINE_string("encoding", None, "The input's character encoding, such as cp1252.")
    flags.DEFINE_string("delimiter", None, "The character between the cells of a table.")
    flags.DEFINE_string("sheet", None, "The sheet of a workbook to read.")
    flags.DEFINE_string(
        "side", None, "The side of a WMT file to read, as in src, ref, en or ref:B."
    )
    flags.DEFINE_bool("quoting", None, "Whether a table's cells may be enclosed in quotes.")
    flags.DEFINE_bool("header", None, "Whether a table's first row names its columns.")


def text_file(path: str) -> TextFile:
    """Describes an input file, to be read as the flags of `define_reading_flags` say."""
    return command.text_file(path, FLAGS)


def define_host_flags() -> None:
    """Defines --progress, and the flags with which `launch` joins other hosts."""
    flags.DEFINE_bool("distributed", False, "Find the other hosts from Slurm or a TPU pod.")
    flags.DEFINE_string(
        "coordinator",
        None,
        "The address of host 0, as HOST:PORT, for joining hosts without --distributed.",
    )
    flags.DEFINE_integer("host_count", None, "With --coordinator: the number of hosts.")
    flags.DEFINE_integer(
        "host_index", None, "With --coordinator: the index of this host, counted from 0."
    )
    flags.DEFINE_bool("progress", True, "Show progress bars.")


def define_grid_flags() -> None:
    """Defines the flags that list the settings whose every combination a sweep runs."""
    flags.DEFINE_list(
        "dims", [], "The sizes of the vector z to try; by default the model's own size."
    )
    flags.DEFINE_list(
        "recipes", "fast", "The ways of fitting to try, each as [LABEL=]NAME[:OPTION=VALUE]..."
    )
    flags.DEFINE_list("beams", "5", "The beam widths at which vectors are decoded.")
    flags.DEFINE_integer(
        "count", 100, "The number of sentences drawn from each data set.", lower_bound=1
    )
    flags.DEFINE_integer(
        "inits", 1, "The number of random starts from which each sentence is fitted."
    )
    flags.DEFINE_integer(
        "projections",
        1,
        "The number of random projections tried for each dim below the model's own.",
    )
    flags.DEFINE_integer("seed", 0, "The seed of the first start and of the first projection.")
    flags.DEFINE_integer(
        "max_tokens", 100, "The most tokens in a sentence that is drawn or decoded."
    )
    flags.DEFINE_integer("chunk_size", 256, "The most fits that are run and saved together.")


def define_plan_flag() -> None:
    """Defines --plan, whose settings docs/reference/plan.md explains."""
    flags.DEFINE_list(
        "plan", [], "Settings for how the work is laid out on the machine, each as NAME=VALUE."
    )


def define_thresholds_flag() -> None:
    """Defines --thresholds, which sets the effective dimensions to report (the paper's Eq. 7)."""
    flags.DEFINE_list(
        "thresholds",
        sweeping.THRESHOLDS,
        "Percentages of exact match. The smallest dim that passes each one is reported.",
    )
