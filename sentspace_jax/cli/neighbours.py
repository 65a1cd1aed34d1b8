"""Find the sentences of a pool whose vectors lie nearest to each query's."""

import argparse

from sentspace_jax.cli import groups, inputs, options
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_table
from sentspace_jax.errors import check_integer
from sentspace_jax.storage.files import write_rows


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_text_flags(parser, "pool")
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
    sources = arguments.input, arguments.pool, arguments.model, arguments.init
    check_output(arguments.output, *sources)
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
        {
            "similarity": cosine,
            "line": queries.line(index),
            "query": query,
            "pool_line": pool.line(row),
            "neighbour": texts[row],
            "row": row,
        }
        for index, query in enumerate(asked)
        for row, cosine in zip(
            found.rows[index].tolist(), found.similarity[index].tolist(), strict=True
        )
    ]
    if arguments.output:
        write_rows(arguments.output, rows)
    print_table(
        ["similarity", "row", "query", "neighbour"],
        ([f"{row['similarity']:.3f}", row["row"], row["query"], row["neighbour"]] for row in rows),
    )
    return groups.report_groups([queries, pool], arguments.strict)
