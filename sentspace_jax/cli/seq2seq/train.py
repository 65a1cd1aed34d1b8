"""Train an encoder, with a decoder of its own or for a frozen model."""

import argparse

from sentspace_jax.cli import options
from sentspace_jax.cli.seq2seq import flags
from sentspace_jax.cli.train import add_setting_flags, print_result
from sentspace_jax.errors import InputError
from sentspace_jax.training.settings import SEQ2SEQ, seq2seq_settings

_SETTINGS = [*SEQ2SEQ, "steps", "sentences", "max_tokens", "clip_norm", "seed"]
RESUMES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a sentence a line")
    add("target", nargs="?", metavar="TARGET", help="line by line (default: the sources)")
    add("--output", required=True, metavar="FOLDER", help="run again to resume")
    add("--dev", nargs="+", metavar="FILE", help="dev sources and targets (default: held out)")
    add_setting_flags(parser, _SETTINGS, SEQ2SEQ)
    add("--lowercase", action="store_true", help="lowercase now and when translating")
    add("--stop-at", type=int, metavar="STEP", help="pause there and export")
    flags.add_parallel_flags(parser, "source", "target", "dev")
    group = parser.add_argument_group("frozen decoder", "Without --model, a decoder is trained.")
    group.add_argument("--model", help="the encoder emits z for this frozen model")
    options.add_space_flags(group)


def run(arguments: argparse.Namespace) -> int:
    changes = {name: getattr(arguments, name) for name in _SETTINGS}
    settings = seq2seq_settings(lowercase=arguments.lowercase, **changes)
    if arguments.model is None and options.shapes_the_space(arguments):
        raise InputError("--site, --dim and --projection-seed need a frozen --model")
    options.start_jax(arguments)
    from sentspace_jax import seq2seq
    from sentspace_jax.space import load

    result = seq2seq.train(
        flags.sides(arguments, arguments.source, arguments.target),
        arguments.output,
        settings,
        frozen=None if arguments.model is None else load(**options.space_options(arguments)),
        dev=arguments.dev and flags.sides(arguments, *arguments.dev),
        stop_at=arguments.stop_at,
        progress=not arguments.quiet,
    )
    print_result(arguments.output, result)
    return 0
