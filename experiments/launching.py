"""What every launcher shares: errors as one line, several hosts, and the flags of a grid."""

import logging
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from absl import app, flags, logging as absl_logging

from sentspace_jax.cli import command, process
from sentspace_jax.errors import InputError
from sentspace_jax.text.reading import TextFile

FLAGS = flags.FLAGS

_Number = TypeVar("_Number", int, float)


def launch(run: Callable[[], object]) -> None:
    """Parses the flags, calls `run`, and exits as the `sentspace` command would."""

    def checked(argv: Sequence[str]) -> int:
        absl_logging.set_verbosity(absl_logging.WARNING)  # or JAX's and orbax's chatter shows
        with process.among_hosts(FLAGS), process.command_streams(logging.INFO):
            if argv[1:]:
                raise InputError(f"unexpected argument {argv[1]}")
            run()
        return 0

    app.run(lambda argv: process.run_reporting_errors(lambda: checked(argv)), flags_parser=_parse)


def _parse(argv: list[str]) -> list[str]:
    try:
        return FLAGS(argv)
    except flags.Error as error:
        print(f"error: {error} (see --helpfull)", file=sys.stderr)
        sys.exit(2)


def numbers(flag: str, kind: type[_Number], texts: Sequence[str] | None = None) -> list[_Number]:
    """The values of a list flag."""
    try:
        return [kind(text) for text in (getattr(FLAGS, flag) if texts is None else texts)]
    except ValueError as error:
        raise InputError(f"--{flag} takes numbers: {error}") from error


def named(flag: str) -> dict[str, str]:
    """The values of a list flag of NAME=VALUE entries. A bare value is its own name."""
    entries = {}
    for entry in getattr(FLAGS, flag):
        name, equals, value = entry.partition("=")
        # A recipe's own options hold equals signs too, but only after a colon.
        name, value = (name, value) if equals and ":" not in name else (entry, entry)
        if name in entries:
            raise InputError(f"--{flag} has {name} twice")
        entries[name] = value
    return entries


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
    """The flags that `grid_options` reads, and --dims and --count."""
    flags.DEFINE_list("dims", [], "Sizes of z; by default the model's own.")
    flags.DEFINE_list("recipes", "fast", "Each is [LABEL=]NAME[:OPTION=VALUE]...")
    flags.DEFINE_list("beams", "5", "Beam widths.")
    flags.DEFINE_integer("count", 100, "Sentences from each data set.", lower_bound=1)
    flags.DEFINE_integer("inits", 1, "Random starts for each sentence.")
    flags.DEFINE_integer("projections", 1, "Random matrices for each dim below the model's.")
    flags.DEFINE_integer("seed", 0, "Of the first start and the first projection.")
    flags.DEFINE_integer("max_tokens", 100, "The length cap.")
    flags.DEFINE_integer("chunk_size", 256, "The most fits that run, and are saved, together.")


def grid_options() -> dict[str, Any]:
    """The fields of `Grid` other than models, data sets and dims."""
    plain = "inits", "projections", "seed", "max_tokens", "chunk_size"
    lists = {"recipes": named("recipes"), "beams": numbers("beams", int)}
    return {name: FLAGS[name].value for name in plain} | lists
