"""Move sentences by the difference of two groups' mean vectors, and decode them."""

import argparse

from sentspace_jax.cli import groups, inputs, options
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_texts
from sentspace_jax.storage.files import write_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_text_flags(parser, "source", "target")
    add, either = parser.add_argument, "a text file or a vector file, as INPUT may be"
    add("--from", required=True, dest="source", metavar="FILE", help=f"move away from it: {either}")
    add("--to", required=True, dest="target", metavar="FILE", help="move towards it: likewise")
    add("--strength", type=float, default=1.0, metavar="X", help="times the move (default: 1)")
    add("--output", metavar="R.jsonl", help="also write one row for each sentence")
    options.add_fitting_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    files = arguments.source, arguments.target
    check_output(arguments.output, arguments.input, *files, arguments.model, arguments.init)
    given = [groups.read_input(arguments), *map(groups.read_group, files)]
    options.start_jax(arguments)
    from sentspace_jax.analysis import editing

    editing.check_strength(arguments.strength)
    space, found = groups.fit_groups(arguments, given)
    moved, source, target = (group.vectors for group in found)
    shift = editing.direction(space, source, target)
    texts = editing.steer(
        space, moved, shift, strength=arguments.strength, progress=not arguments.quiet
    )
    if arguments.output:
        before = found[0].texts(space, range(len(moved)))
        lines = map(found[0].line, range(len(moved)))
        rows = zip(before, texts, found[0].recovered, lines, strict=True)
        keys = "text", "steered", "recovered", "line"
        write_rows(arguments.output, (dict(zip(keys, row, strict=True)) for row in rows))
    print_texts(texts)
    return groups.report_groups(found, arguments.strict)
