"""Decode the vectors on the line from one sentence to another."""

import argparse

from sentspace_jax.cli import options, reports
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_texts
from sentspace_jax.errors import check_integer
from sentspace_jax.runtime.limits import MAX_POINTS
from sentspace_jax.storage.files import write_rows
from sentspace_jax.text.reading import Line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="A", help="the first sentence")
    add("last", metavar="B", help="the last sentence")
    add("--points", type=int, default=9, metavar="N", help="with both ends (default: 9)")
    add("--output", metavar="R.jsonl", help="also write one row for each point")
    options.add_fitting_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, arguments.model, arguments.init)
    check_integer("--points", arguments.points, 2, MAX_POINTS)
    options.start_jax(arguments)
    from sentspace_jax.analysis.editing import interpolate

    space, ends = options.load_space(arguments), (arguments.first, arguments.last)
    found = interpolate(
        space, *ends, points=arguments.points, **options.encode_options(arguments, space)
    )
    if arguments.output:
        rows = zip(found.shares.tolist(), found.texts, strict=True)
        write_rows(arguments.output, ({"share": share, "text": text} for share, text in rows))
    print_texts(found.texts)
    lines = [Line(0, text) for text in ends]
    return reports.report_statuses(lines, found.ends.status, arguments.strict, unnumbered="an end")
