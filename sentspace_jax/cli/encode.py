"""Fit one vector for each sentence and save them."""

import argparse

from sentspace_jax.cli import inputs, options, reports
from sentspace_jax.cli.outputs import check_output

RESUMES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_text_flags(parser)
    parser.add_argument(
        "--output", required=True, metavar="V.npz", help="the vector file; run again to resume"
    )
    options.add_split_flag(parser)
    options.add_fitting_flags(parser)
    options.add_host_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, arguments.input, arguments.model, arguments.init)
    lines = inputs.read_texts(arguments)
    leader = options.start_jax(arguments)

    space, texts = options.load_space(arguments), [line.text for line in lines]
    vectors = space.encode(
        texts,
        split=arguments.split,
        lines=[line.number for line in lines],
        output=arguments.output,
        **options.encode_options(arguments, space),
    )
    if not leader:
        return 0
    reports.report_pieces(len(lines), len(vectors))
    statuses = map(vectors.status_of, vectors.spans())
    return reports.report_statuses(lines, statuses, arguments.strict, can_split=not arguments.split)
