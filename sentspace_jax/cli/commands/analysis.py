"""Examining a model, moving through its sentence space, and checking the machine."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import sentspace_jax as ss
from sentspace_jax.cli import options, printing
from sentspace_jax.cli.command import command, still_free, values
from sentspace_jax.cli.flags import Flag, Group, Input, Output, TextInput, many, switch
from sentspace_jax.errors import InputError, check_integer
from sentspace_jax.limits import MAX_POINTS
from sentspace_jax.storage.outputs import PAGE_SUFFIXES
from sentspace_jax.text.reading import Line, TextFile, iter_sentences
from sentspace_jax.text.reading.pairs import read_pairs
from sentspace_jax.text.reading.source import TABLES

_EITHER = "a text file or a vector file, as INPUT may be"
_PAIR_COLUMNS = (
    Flag("--good-column NAME", "of the grammatical sentences: a name, or a number from 1"),
    Flag("--bad-column NAME", "of the ungrammatical ones"),
)


@command(
    *options.TEXTS,
    Output("--output P.html", "write a page that colours the text by each unit", PAGE_SUFFIXES),
    *options.model_and_vectors("the texts' vectors, instead of fitting new ones"),
    switch("--no-fit", "show only the plain model, without z"),
    Flag("--show N", "texts on the page", default=20),
    Flag("--top N", "units to find", default=5),
    Group(
        "units",
        many("--unit UNIT", "a unit, as in c2:17; may be repeated"),
        Flag("--property", "find units for quotes, brackets or position (default: position)"),
        Input("--labels FILE", "or for these: on each line a number, or one a word"),
        exclusive=True,
    ),
)
def neurons(args: Namespace) -> None:
    """Find the units that track a property, and colour text by their activations."""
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
    space, vectors = options.load_space_and_vectors(args)
    if vectors is not None:
        vectors.check_unsplit(args.vectors)
        vectors.check_fitted(args.vectors)
        space.fitted_sentences(texts, vectors)  # refuses vectors of other texts
    if args.unit:
        units: list[Any] = [find_unit(space.model.network, name) for name in args.unit]
        order = list(range(len(texts)))
    else:
        units = find_units(space, texts, tracked, top=args.top, progress=args.progress)
        table = [one._asdict() for one in units]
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
    TextInput("files FILE", "BLiMP's JSON Lines, or two columns: good, bad", nargs="+"),
    *_PAIR_COLUMNS,
    options.rows("pair"),
    options.MODEL,
    options.PLAN,
    options.reading(["auto", *TABLES], column=False),
)
def agreement(args: Namespace) -> None:
    """Measure how often a model prefers the grammatical sentence of a minimal pair."""
    pairs = [
        pair for file in args.files for pair in read_pairs(file, **values(args, _PAIR_COLUMNS))
    ]
    from sentspace_jax.analysis.agreement import accuracy, accuracy_by_set, judge_pairs

    judged = judge_pairs(options.load_space(args), pairs, progress=args.progress)
    rows = (
        {
            "set": one.pair.group,
            "line": one.pair.line,
            "sentence_good": one.pair.good,
            "sentence_bad": one.pair.bad,
            "good_log_prob": one.good_log_prob,
            "bad_log_prob": one.bad_log_prob,
            "correct": one.correct,
        }
        for one in judged
    )
    printing.save_rows(args, rows)
    sets = [*accuracy_by_set(judged).items(), ("all", accuracy(judged))]
    table = (found._asdict() | {"set": name} for name, found in sets)
    printing.print_table(table, accuracy=".1f", low=".1f", high=".1f", pairs="d", set="s")


@command(
    Flag("first A", "the first sentence"),
    Flag("last B", "the last sentence"),
    Flag("--points N", "with both ends", default=9),
    switch("--infill", "keep the words that A and B share, and decode only the rest"),
    options.rows("point"),
    *options.FITTING,
)
def interpolate(args: Namespace) -> int:
    """Decode the vectors on the line from one sentence to another."""
    check_integer("--points", args.points, 2, MAX_POINTS)
    from sentspace_jax.analysis import editing

    space = options.load_space(args)
    fitting = options.encode_options(args, space)
    fitting |= values(args, ["points", "infill"])
    found = editing.interpolate(space, args.first, args.last, **fitting)
    printing.save_rows(args, printing.as_rows(share=found.shares.tolist(), text=found.texts))
    printing.print_texts(found.texts)
    ends = Line(0, args.first), Line(0, args.last)
    return printing.report_statuses(ends, list(found.ends.status), args, unnumbered="an end")


@command(
    *options.TEXTS,
    TextInput("--from FILE", f"move away from it: {_EITHER}", dest="source", required=True),
    TextInput("--to FILE", "move towards it: likewise", dest="target", required=True),
    Flag("--strength X", "times the move", default=1.0),
    switch("--infill", "learn the move from pairs, and change only words typical of --from"),
    options.rows(),
    *options.FITTING,
)
def steer(args: Namespace) -> int:
    """Move sentences from one group towards another, and decode them."""
    given = _read_groups(args, args.source, args.target)
    from sentspace_jax.analysis import editing, groups

    editing.check_strength(args.strength)
    space = _load_space_of(given, args)
    prepare = groups.prepare_infill if args.infill else groups.prepare_move
    sentences, source, target = given
    fitting = options.encode_options(args, space)
    move = prepare(space, sentences, source, target, fitting)
    moved, shift, templates, recovered, averaged = move
    settings = values(args, ["strength", "progress"])
    texts = editing.steer(space, moved.vectors, shift, templates=templates, **settings)
    if args.output:
        before = moved.texts(space)  # which may take a search
        rows = printing.as_rows(
            text=before, steered=texts, recovered=moved.recovered, line=moved.lines
        )
        printing.save_rows(args, rows, ["text", "steered", "recovered", "line"])
    printing.print_texts(texts)
    status = printing.report_count(recovered, args.strict)
    for flag, group in zip(("", "--from", "--to"), (moved, *averaged), strict=False):
        status |= printing.report_never_fitted(group.vectors, flag)
    return status


@command(
    *options.TEXTS,
    TextInput("--pool FILE", _EITHER, required=True),
    Flag("--top N", "neighbours of each query", default=5),
    options.rows("neighbour"),
    *options.FITTING,
)
def neighbours(args: Namespace) -> int:
    """Find the sentences of a pool whose vectors lie nearest to each query's."""
    check_integer("--top", args.top, 1)
    given = _read_groups(args, args.pool)
    from sentspace_jax.analysis import editing, groups

    space = _load_space_of(given, args)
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
    status = printing.report_count(queries.recovered + pool.recovered, args.strict)
    status |= printing.report_never_fitted(queries.vectors)
    return status | printing.report_never_fitted(pool.vectors, "--pool")


def _read_groups(args: Namespace, *files: TextFile) -> "list[list[Line] | ss.Vectors]":
    """INPUT with --text, and then each file. A vector file is known by its content."""
    from sentspace_jax.storage.arrays import is_archive

    def read(file: TextFile) -> "list[Line] | ss.Vectors":
        if not is_archive(Path(file)):
            return list(iter_sentences(file))
        vectors = ss.Vectors.load(file.path)
        vectors.check_unsplit(file)
        return vectors

    if args.input is None or not is_archive(Path(args.input)):
        return [options.read_texts(args), *map(read, files)]
    if args.text:
        raise InputError(f"{args.input} holds vectors, so --text cannot be added to it")
    return [read(args.input), *map(read, files)]


def _load_space_of(given: "list[list[Line] | ss.Vectors]", args: Namespace) -> "ss.SentenceSpace":
    """The space of the first vector file, unless there is none or the flags shape another."""
    saved = next((one for one in given if isinstance(one, ss.Vectors)), None)
    return options.load_space(args, None if options.shapes_the_space(args) else saved)


@command(
    TextInput("input INPUT", "your own sentences, for the bundled model", nargs="?"),
    Output("--output B.json", "also write the figures, versions and hardware", [".json"]),
    Flag("--models A,B", "of wiki-small, large-lstm and gpt2-shape (default: all)"),
    Flag("--count N", "sentences for a model (default: a few batches)", type=int),
    options.reading(),
    options.FITTING_PLAN,
)
def benchmark(args: Namespace) -> int:
    """Check that this machine gives right answers, and time it. It needs no data or network."""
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
