"""Find the units that track a property, and colour text by their activations."""

import argparse
from typing import TYPE_CHECKING, Any

from sentspace_jax.cli import inputs, options
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_table
from sentspace_jax.errors import InputError, check_integer

if TYPE_CHECKING:
    from sentspace_jax.space import SentenceSpace


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_text_flags(parser)
    add = parser.add_argument
    add("--output", metavar="P.html", help="write a page that colours the text by each unit")
    options.add_model_and_vectors_flags(parser, "the texts' vectors, instead of fitting new ones")
    add("--no-fit", action="store_true", help="show only the plain model, without z")
    add("--show", type=int, default=20, metavar="N", help="texts on the page (default: 20)")
    add("--top", type=int, default=5, metavar="N", help="units to find (default: 5)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--unit", action="append", metavar="UNIT", help="a unit, as in c2:17; may be repeated")
    add("--property", help="find units for quotes, brackets or position (default: position)")
    add("--labels", metavar="FILE", help="or for these: on each line a number, or one a word")


def run(arguments: argparse.Namespace) -> int:
    sources = arguments.input, arguments.vectors, arguments.labels, arguments.model
    check_output(arguments.output, *sources)
    check_integer("--show", arguments.show, 1)
    if arguments.unit and not arguments.output:
        raise InputError("--unit shows a unit on a page, so it needs --output P.html")
    if arguments.vectors and arguments.no_fit:
        raise InputError("--no-fit shows no vectors, so it takes no --vectors")
    texts = [line.text for line in inputs.read_texts(arguments)]
    options.start_jax(arguments)
    from sentspace_jax.analysis import neurons
    from sentspace_jax.models.units import find_unit

    tracked: Any = "position" if arguments.property is None else arguments.property
    tracked = tracked if arguments.labels is None else neurons.read_labels(arguments.labels)
    space, vectors = options.load_space_and_vectors(arguments)
    if vectors is not None:
        space.fitted_sentences(texts, vectors)
    progress, rows = not arguments.quiet, list(range(len(texts)))
    units: list[Any] = [find_unit(space.model.network, name) for name in arguments.unit or []]
    if not units:
        units = neurons.find_units(space, texts, tracked, top=arguments.top, progress=progress)
        print_table(
            ["unit", "correlation", "held_out"],
            ([one.unit, f"{one.correlation:.3f}", f"{one.held_out:.3f}"] for one in units),
        )
        rows = _varied_first(space, texts, tracked)
    if arguments.output:
        rows = rows[: arguments.show]
        shown = [texts[row] for row in rows]
        if vectors is not None:
            vectors = vectors[rows]
        elif not arguments.no_fit:
            vectors = space.encode(shown, progress=progress)
        neurons.unit_page(space, shown, units, vectors).save(arguments.output)
    return 0


def _varied_first(space: "SentenceSpace", texts: list[str], tracked: Any) -> list[int]:
    """A text without quotes shows little about a unit that tracks them."""
    from sentspace_jax.analysis.neurons.search import property_values
    from sentspace_jax.text.sentences import tokenize

    values = property_values(space, tokenize(space.model, texts), tracked)
    return sorted(range(len(texts)), key=lambda row: len(set(values[row].tolist())) < 2)
