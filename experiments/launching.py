"""What every launcher shares: errors as one line, several hosts, and the flags of a grid."""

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

_Number = TypeVar("_Number", int, float)


def _name_missing_extra(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """A launcher imports its extras before `launch` can report on them."""
    if not isinstance(error, MissingExtraError):
        return sys.__excepthook__(kind, error, trace)
    print(f"sentspace: error: {error}", file=sys.stderr)
    sys.exit(2)


sys.excepthook = _name_missing_extra


def launch(run: Callable[[], object]) -> None:
    """Parses the flags, calls `run`, and exits as the `sentspace` command would."""

    def checked(argv: Sequence[str]) -> int:
        absl_logging.set_verbosity(absl_logging.WARNING)  # or JAX's and orbax's chatter shows
        with process.among_hosts(FLAGS), process.command_streams(logging.INFO):
            if argv[1:]:
                raise InputError(f"unexpected argument {argv[1]}")
            _expand_homes()
            run()
        return 0

    # --help shows only the main module's flags, unless it adopts those that were defined for it.
    for module in ("studying", "launching"):
        for flag in FLAGS.get_flags_for_module(module):
            FLAGS.register_key_flag_for_module(sys.argv[0], flag)
    app.run(lambda argv: process.run_reporting_errors(lambda: checked(argv)), flags_parser=_parse)


def _expand_homes() -> None:
    """Expands the ~ of --output=~/runs and --datasets=news=~/news.txt, which a shell leaves."""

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


def define_overwrite_flag() -> None:
    """The flag that lets a launcher replace an output."""
    flags.DEFINE_bool("overwrite", False, "Replace an output that exists.")


def check_output(path: str | Path, *suffixes: str, inputs: Sequence[str] = ()) -> None:
    """Refuses a file that the launcher may not write, before it does any work."""
    check_file_output(path, suffixes, overwrite=FLAGS.overwrite, inputs=inputs)


def make_output_folder(folder: str | Path) -> None:
    """Makes a folder that launchers may share. Each checks its own files in it."""
    check_folder_output(folder, [], is_same_job=True).mkdir(parents=True, exist_ok=True)


def claim_results(
    folder: Path, experiment: str, names: Sequence[str], free_flags: Sequence[str] = ()
) -> str:
    """`check_output` for the files of a launcher that resumes, and rewrites them as it goes.

    Args:
      folder: the launcher's output.
      experiment: its name. EXPERIMENT.job.json in the folder tells the same job from another, by
        its flags and the content of the files that they name.
      names: the files of its results.
      free_flags: those that may change while the job stays the same.

    Returns:
      A digest of the job.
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
            (folder / name).unlink(missing_ok=True)  # or they would pass for this job's
        job.record(given)
    return digest(given)


def _content_or_value(value: Any) -> str:
    if isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113 (any text may stand here)
        with Path(value).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return str(value)


def _parse(argv: list[str]) -> list[str]:
    try:
        refuse_repeats(argv)
        return FLAGS(argv)
    except (flags.Error, InputError) as error:
        print(f"error: {error} (see --help)", file=sys.stderr)
        sys.exit(2)


def refuse_repeats(argv: Sequence[str]) -> None:
    """Refuses a flag's second value, which absl would let win. A --flagfile's are not counted."""
    names = [word.lstrip("-").partition("=")[0] for word in argv if word.startswith("-")]
    for name in names:
        if names.count(name) > 1 and name in FLAGS and not FLAGS[name].boolean:
            raise InputError(f"--{name} was given twice, and it takes one value or one list")


def numbers(flag: str, kind: type[_Number], texts: Sequence[str] | None = None) -> list[_Number]:
    """The values of a list flag."""
    return sweeping.numbers(flag, kind, getattr(FLAGS, flag) if texts is None else texts)


def named(flag: str) -> dict[str, str]:
    """The values of a list flag of NAME=VALUE entries. A bare value is its own name."""
    return sweeping.named(flag, getattr(FLAGS, flag))


def define_reading_flags() -> None:
    """The flags that `text_file` reads."""
    for name in ("column", "encoding", "delimiter", "sheet", "side"):
        flags.DEFINE_string(name, None, "As for the `sentspace` command.")
    flags.DEFINE_string("format", "auto", "As for the `sentspace` command.")
    for name in ("quoting", "header"):
        flags.DEFINE_bool(name, None, "As for the `sentspace` command.")


def text_file(path: str) -> TextFile:
    """With what the reading flags say."""
    return command.text_file(path, FLAGS)


def define_host_flags() -> None:
    """The flags by which `launch` joins other hosts, and --progress."""
    flags.DEFINE_bool("distributed", False, "Find the other hosts from Slurm or a TPU pod.")
    flags.DEFINE_string("coordinator", None, "Or name host 0, as HOST:PORT.")
    flags.DEFINE_integer("host_count", None, "With --coordinator: how many hosts.")
    flags.DEFINE_integer("host_index", None, "With --coordinator: this host, from 0.")
    flags.DEFINE_bool("progress", True, "Show progress bars.")


def define_grid_flags() -> None:
    """The flags that `sweeping.grid_options` reads, and --dims and --count."""
    flags.DEFINE_list("dims", [], "Sizes of z; by default the model's own.")
    flags.DEFINE_list("recipes", "fast", "Each is [LABEL=]NAME[:OPTION=VALUE]...")
    flags.DEFINE_list("beams", "5", "Beam widths.")
    flags.DEFINE_integer("count", 100, "Sentences from each data set.", lower_bound=1)
    flags.DEFINE_integer("inits", 1, "Random starts for each sentence.")
    flags.DEFINE_integer("projections", 1, "Random matrices for each dim below the model's.")
    flags.DEFINE_integer("seed", 0, "Of the first start and the first projection.")
    flags.DEFINE_integer("max_tokens", 100, "The length cap.")
    flags.DEFINE_integer("chunk_size", 256, "The most fits that run, and are saved, together.")


def define_thresholds_flag() -> None:
    """For Eq. 7."""
    flags.DEFINE_list(
        "thresholds", sweeping.THRESHOLDS, "Of exact match, for effective dimensions."
    )
