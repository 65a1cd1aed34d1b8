"""Fit one vector for each sentence and save them."""

import argparse

from sentspace_jax.cli import options, reports

RESUMES = True


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_text_flags(parser)
    parser.add_argument(
        "--output", required=True, metavar="V.npz", help="the vector file; run again to resume"
    )
    options.add_fitting_flags(parser)
    options.add_host_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    options.check_output(arguments.output, arguments.input, arguments.model, arguments.init)
    lines = options.read_texts(arguments)
    leader = options.start_jax(arguments)
    from sentspace_jax.space import load

    space, texts = load(**options.space_options(arguments)), [line.text for line in lines]
    vectors = space.encode(
        texts, output=arguments.output, **options.encode_options(arguments, space)
    )
    return reports.report_statuses(lines, vectors.status, arguments.strict) if leader else 0
