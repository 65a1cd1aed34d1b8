"""Find the sentences of a pool whose vectors lie nearest to each query's."""

import argparse

from sentspace_jax.cli import groups, options
from sentspace_jax.cli.terminal import print_table
from sentspace_jax.errors import check_integer
from sentspace_jax.files import write_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_text_flags(parser)
    add = parser.add_argument
    add(
        "--pool",
        required=True,
        metavar="FILE",
        help="a text file or a vector file, as INPUT may be",
    )
    add("--top", type=int, default=5, metavar="N", help="neighbours of each query (default: 5)")
    add("--output", metavar="R.jsonl", help="also write one row for each neighbour")
    options.add_fitting_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    inputs = arguments.input, arguments.pool, arguments.model, arguments.init
    options.check_output(arguments.output, *inputs)
    check_integer("--top", arguments.top, 1)
    given = [groups.read_input(arguments), groups.read_group(arguments.pool)]
    options.start_jax(arguments)
    from sentspace_jax.analysis.editing import nearest_neighbours

    space, (queries, pool) = groups.fit_groups(arguments, given)
    found = nearest_neighbours(queries.vectors, pool.vectors, top=arguments.top)
    named = sorted(set(found.rows.ravel().tolist()))
    texts = dict(zip(named, pool.texts(space, named), strict=True))
    asked = queries.texts(space, range(len(queries.vectors)))
    rows = [
        {"similarity": cosine, "row": row, "query": query, "neighbour": texts[row]}
        for query, *near in zip(asked, found.rows.tolist(), found.similarity.tolist(), strict=True)
        for row, cosine in zip(*near, strict=True)
    ]
    if arguments.output:
        write_rows(arguments.output, rows)
    shown = (row | {"similarity": f"{row['similarity']:.3f}"} for row in rows)
    print_table(list(rows[0]), (list(row.values()) for row in shown))
    return groups.report_groups([queries, pool], arguments.strict)
