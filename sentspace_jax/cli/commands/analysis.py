"""The commands that examine a model, move through its sentence space, and check the machine."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentspace_jax as ss
from sentspace_jax.cli import options, printing
from sentspace_jax.cli.command import command, still_free, values
from sentspace_jax.cli.flags import Flag, Group, Input, Output, TextInput, many, switch
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.limits import MAX_POINTS
from sentspace_jax.storage.outputs import PAGE_SUFFIXES
from sentspace_jax.storage.vector_formats import format_of
from sentspace_jax.text.reading import Line, TextFile, iter_sentences


@command(
    *options.TEXTS,
    Output("--output P.html", "Write a page that colours the texts by each unit.", PAGE_SUFFIXES),
    Flag("--top N", "The number of units to find.", default=5),
    Flag("--show N", "The number of texts on the page.", default=20),
    *options.model_and_vectors("Take the texts' vectors from this file instead of fitting them."),
    switch("--no-fit", "Show only the plain model on the page, without the texts' vectors."),
    Group(
        "which units",
        Flag(
            "--property NAME",
            "Find units that track a token's position, or whether quotes or brackets are open: "
            "position, quotes or brackets.",
            shown_default="position",
        ),
        Input(
            "--labels FILE",
            "Find units that track your own labels. The file has a line for each text, with one "
            "number, or with a number for each word.",
        ),
        many("--unit UNIT", "Show this unit, such as c2:17, on the page. May be repeated."),
        note="Give at most one of these flags.",
        exclusive=True,
    ),
    options.PLAN,
    examples=["sentspace neurons examples/sentences.txt --top 2 --output units.html"],
)
def neurons(args: Namespace) -> None:
    """Finds the network's units that track a property of the text.

    A unit is one activation inside the network. For example, c2:17 is cell 17 of an LSTM's second
    layer. Units are ranked by their correlation with the property on half of the texts, and
    held_out is the correlation on the other half.
    """
    check_integer("--show", args.show, 1)
    if args.unit and not args.output:
        raise InputError("--unit shows a unit on a page, so it needs --output P.html")
    if args.vectors and args.no_fit:
        raise InputError("--no-fit shows no vectors, so it takes no --vectors")
    texts = [line.text for line in options.read_texts(args)]
    from sentspace_jax.analysis.neurons import find_units, read_labels, unit_page, varied_first
    from sentspace_jax.models.units import find_unit

    tracked: Any = "position" if args.property is None else args.property
    if args.labels is not None:
        tracked = read_labels(args.labels)
    vectors: Any
    space, vectors = options.load_space_and_vectors(args)
    if vectors is not None:
        vectors.check_unsplit(args.vectors)
        vectors.check_fitted(args.vectors)
        if vectors.has_texts:
            space.fitted_examples(texts, vectors)  # This refuses the vectors of other texts.
        else:
            vectors = space.rows_for(vectors, len(texts))
    if args.unit:
        units: list[Any] = [find_unit(space.model.network, name) for name in args.unit]
        order = list(range(len(texts)))
    else:
        units = find_units(space, texts, tracked, top=args.top, progress=args.progress)
        table = [unit._asdict() for unit in units]
        printing.print_table(table, unit="", correlation=".3f", held_out=".3f")
        order = varied_first(space, texts, tracked)
    if args.output:
        shown = [texts[row] for row in order[: args.show]]
        if vectors is not None:
            vectors = vectors[order[: args.show]]
        elif not args.no_fit:
            vectors = space.encode(shown, progress=args.progress)
        if args.labels is not None:
            tracked = [tracked[row] for row in order[: args.show]]
        page = unit_page(space, shown, units, vectors, tracked=None if args.unit else tracked)
        page.save(still_free(args, args.output), overwrite=args.overwrite)


@command(
    Flag("first A", "The first sentence."),
    Flag("last B", "The last sentence."),
    Flag("--points N", "The number of vectors to decode, both ends included.", default=9),
    switch("--infill", "Keep the words that A and B share, and decode only the rest."),
    options.rows("point"),
    *options.FITTING,
    examples=['sentspace interpolate "The owl saw a boat." "The fox saw a map." --points 5'],
)
def interpolate(args: Namespace) -> int:
    """Decodes points on the line between two sentences' vectors."""
    check_integer("--points", args.points, 2, MAX_POINTS)
    from sentspace_jax.analysis import editing

    space = options.load_space(args, at_middle=True)
    fitting = options.encode_options(args, space)
    fitting |= values(args, ["points", "infill"])
    found = editing.interpolate(space, args.first, args.last, **fitting)
    printing.save_rows(args, printing.as_rows(share=found.shares.tolist(), text=found.texts))
    printing.print_texts(found.texts)
    ends = Line(0, args.first), Line(0, args.last)
    return printing.report_statuses(ends, list(found.ends.status), args, unnumbered="an end")


@command(
    *options.TEXTS,
    TextInput("--from FILE", "The group to move away from.", dest="source", required=True),
    TextInput("--to FILE", "The group to move towards.", dest="target", required=True),
    Flag("--strength X", "Multiply the move by X.", default=1.0),
    switch(
        "--infill",
        "Change only the words that are typical of --from, and keep the rest. The move is then "
        "learned from pairs of sentences that differ in such a word.",
    ),
    options.rows(),
    *options.FITTING,
    examples=[
        'sentspace steer --text "The soup was awful." --from examples/negative.txt '
        "--to examples/positive.txt"
    ],
)
def steer(args: Namespace) -> int:
    """Moves sentences from one group towards another.

    The move is the mean vector of --to minus the mean vector of --from. It is added to each
    sentence's vector, and the sum is decoded. Each file may hold sentences, which are fitted first,
    or vectors in any format.
    """
    given = _read_groups(args, args.source, args.target)
    from sentspace_jax.analysis import editing, groups

    editing.check_strength(args.strength)
    space, given = _load_space_of(given, args)
    prepare = groups.prepare_infill if args.infill else groups.prepare_move
    sentences, source, target = given
    fitting = options.encode_options(args, space)
    move = prepare(space, sentences, source, target, fitting)
    moved, shift, templates, recovered, averaged = move
    settings = values(args, ["strength", "progress"])
    texts = editing.steer(space, moved.vectors, shift, templates=templates, **settings)
    if args.output:
        # Texts that came as vectors must be decoded, so this is done only if they are saved.
        before = moved.texts(space)
        rows = printing.as_rows(
            text=before, steered=texts, recovered=moved.recovered, line=moved.lines
        )
        printing.save_rows(args, rows, ["text", "steered", "recovered", "line"])
    printing.print_texts(texts)
    status = _report_count(recovered, args.strict)
    for flag, group in zip(("", "--from", "--to"), (moved, *averaged), strict=False):
        status |= printing.report_never_fitted(group.vectors, flag)
    return status


@command(
    *options.TEXTS,
    TextInput("--pool FILE", "The sentences to search among.", required=True),
    Flag("--top N", "The number of neighbours for each query.", default=5),
    options.rows("neighbour"),
    *options.FITTING,
    examples=['sentspace neighbours --text "The meal was awful." --pool examples/negative.txt'],
)
def neighbours(args: Namespace) -> int:
    """Finds the sentences whose vectors lie nearest to a query's.

    The queries are INPUT and each --text. Nearness is the cosine between two vectors, once the
    pool's mean is subtracted. Each file may hold sentences, which are fitted first, or vectors in
    any format.
    """
    check_integer("--top", args.top, 1)
    given = _read_groups(args, args.pool)
    from sentspace_jax.analysis import editing, groups

    space, given = _load_space_of(given, args)
    queries, pool = groups.fit_groups(space, given, **options.encode_options(args, space))
    asked = (~queries.vectors.never_fitted).nonzero()[0].tolist()
    neighbours: dict[int, list[tuple[int, float]]] = {}
    if asked:
        found = editing.nearest_neighbours(queries.vectors[asked], pool.vectors, top=args.top)
        for index, places, cosines in zip(asked, found.rows, found.similarity, strict=True):
            neighbours[index] = list(zip(places.tolist(), cosines.tolist(), strict=True))
    named = sorted({row for nearest in neighbours.values() for row, _ in nearest})
    texts = dict(zip(named, pool.texts(space, named), strict=True))
    rows = [
        {
            "similarity": similarity,
            "line": queries.lines[index],
            "query": query,
            "pool_line": None if row is None else pool.lines[row],
            "neighbour": None if row is None else texts[row],
            "row": row,
        }
        for index, query in enumerate(queries.texts(space))
        # A query without a vector has no neighbours, and gets one row that is otherwise empty.
        for row, similarity in neighbours.get(index, [(None, None)])
    ]
    printing.save_rows(args, rows)
    printing.print_table(rows, similarity=".3f", row="d", query="s", neighbour="s")
    status = _report_count(queries.recovered + pool.recovered, args.strict)
    status |= printing.report_never_fitted(queries.vectors)
    return status | printing.report_never_fitted(pool.vectors, "--pool")


def _read_groups(args: Namespace, *files: TextFile) -> "list[list[Line] | ss.Vectors]":
    """Reads groups of sentences or vectors: first INPUT with each --text, then each of `files`.

    A file of vectors is told from a text file by its content, whatever its name.
    """

    def read(file: TextFile) -> "list[Line] | ss.Vectors":
        if format_of(Path(file)) is None:
            return list(iter_sentences(file))
        vectors = ss.Vectors.load(file.path)
        vectors.check_unsplit(file)
        return vectors

    if args.input is None or format_of(Path(args.input)) is None:
        return [options.read_texts(args), *map(read, files)]
    if args.text:
        raise InputError(f"{args.input} holds vectors, so --text cannot be added to it")
    return [read(args.input), *map(read, files)]


def _load_space_of(
    given: "list[list[Line] | ss.Vectors]", args: Namespace
) -> "tuple[ss.SentenceSpace, list[list[Line] | ss.Vectors]]":
    """Loads the space of the groups, and returns it with the groups as they are in that space.

    The space is that of the file which says most about it, unless the flags set a size.
    """
    saved = [group for group in given if isinstance(group, ss.Vectors)]
    fullest = max(
        saved,
        key=lambda file: (
            file.origin is None,
            file.provenance.names_model,
            "site" in file.injection,
        ),
        default=None,
    )
    deciding = None if options.sets_the_size(args) else fullest
    space = options.load_space(args, deciding, at_middle=True)
    return space, [
        options.in_space(group, space) if isinstance(group, ss.Vectors) else group
        for group in given
    ]


def _report_count(recovered: Sequence[bool | None], strict: bool) -> int:
    """Counts the recovered texts as `report_count` does, leaving out the vectors of no text."""
    judged = [verdict for verdict in recovered if verdict is not None]
    return printing.report_count(judged, strict) if judged else 0


@command(
    TextInput("input INPUT", "Sentences for wiki-small, instead of built-in ones.", nargs="?"),
    Output("--output B.json", "Also write the figures, the versions and the hardware.", [".json"]),
    Flag(
        "--models A,B",
        "The jobs to run, among wiki-small, large-lstm, gpt2-shape and, for a GPU, "
        "llama-8b-sentence, llama-8b-1500, llama-8b-4096 and qwen3-4b. All but the first have "
        "random weights.",
        shown_default="the first three",
    ),
    Flag("--count N", "The sentences for each model.", shown_default="a few batches", type=int),
    options.reading(),
    options.FITTING_PLAN,
    examples=["sentspace benchmark --models wiki-small --count 16"],
)
def benchmark(args: Namespace) -> int:
    """Checks that this machine gives right answers, and times it.

    It needs no data and no network. The exit status is 1 if a check fails.
    """
    if args.count is not None:
        check_integer("--count", args.count, 1)
    texts = [line.text for line in options.read_input(args)]
    if args.input is not None and not texts:
        raise InputError(f"{args.input} holds no sentences")
    names = None if args.models is None else [name.strip() for name in args.models.split(",")]
    plan = options.read_plan(args)
    others = values(args, ["count", "output", "overwrite", "show_plan", "progress"])
    from sentspace_jax.analysis.machine import format_report, run_benchmark

    report = run_benchmark(names, plan, texts, **others)
    print(format_report(report))
    return 0 if all(row["correct"] for row in report["rows"]) else 1
