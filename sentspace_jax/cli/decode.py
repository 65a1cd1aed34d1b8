"""Print the texts that saved vectors stand for."""

import argparse
import logging
from typing import TYPE_CHECKING, Any

from sentspace_jax.cli import options, reports
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_texts
from sentspace_jax.errors import InputError
from sentspace_jax.status import Status
from sentspace_jax.storage.files import write_rows

if TYPE_CHECKING:
    from sentspace_jax.decoding.verdict import Decoded
    from sentspace_jax.storage.vectors import Vectors

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("vectors", metavar="V.npz", help="a file from sentspace encode")
    parser.add_argument("--output", metavar="R.jsonl", help="also write one row for each text")
    parser.add_argument("--model", help="where the model is, if it has moved")
    parser.add_argument("--dim", type=int, metavar="N", help="refuse vectors of any other size")
    parser.add_argument("--beam", type=int, metavar="N", help="beam width (default: as fitted)")
    options.add_max_tokens_flag(parser, "as fitted")
    options.add_strict_flag(parser)
    options.add_plan_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from sentspace_jax.storage.vectors import Vectors

    vectors = Vectors.load(arguments.vectors)
    check_output(arguments.output, arguments.vectors, arguments.model or vectors.model)
    if arguments.dim not in (None, vectors.z.shape[1]):
        raise InputError(f"{arguments.vectors} has dim {vectors.z.shape[1]}, not {arguments.dim}")
    options.start_jax(arguments)
    from sentspace_jax.decoding.verdict import judge
    from sentspace_jax.space.recovery import join_pieces

    space = options.load_space(arguments, vectors)
    found = space.search(
        vectors, beam=arguments.beam, max_tokens=arguments.max_tokens, progress=not arguments.quiet
    )
    found = join_pieces(vectors, found, space.model.tokenizer)
    rows = [
        _row(vectors, *pair, judge(vectors, *pair))
        for pair in zip(vectors.spans(), found, strict=True)
    ]
    if arguments.output:
        write_rows(arguments.output, rows)
    print_texts([decoded.text for decoded in found])
    if arguments.beam not in (None, vectors.beam):
        logger.warning(f"these vectors were fitted for beam {vectors.beam}, not {arguments.beam}")
    recovered = sum(row["recovered"] for row in rows)
    reports.print_count(recovered, len(rows))
    return int(arguments.strict and recovered < len(rows))


def _row(vectors: "Vectors", span: slice, decoded: "Decoded", status: Status) -> dict[str, Any]:
    """The file holds no text, so what depends on it is known only when the checksum agrees."""
    recovered = status == Status.RECOVERED
    known = {
        "text": decoded.text,
        "tokens": len(decoded.ids),
        **dict.fromkeys(("exact_match", "prefix_match", "bleu"), 100.0),
    }
    return (known if recovered else dict.fromkeys(known)) | {
        "decoded": decoded.text,
        "recovered": recovered,
        "status": status,
        "fit_status": vectors.status_of(span),
        "margin": float(vectors.margin[span].min()),
        "evaluations": int(vectors.evaluations[span].sum()),
        "text_index": int(vectors.text_index[span.start]),
        "line": int(vectors.line[span.start]) or None,
        "pieces": span.stop - span.start,
        "log_prob": decoded.log_prob,
        "finished": decoded.finished,
    }
