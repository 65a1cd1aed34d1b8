"""Print the log-probability and perplexity of sentences."""

import argparse
import logging
import math
import sys

from sentspace_jax.cli import inputs, options
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_table
from sentspace_jax.runtime.limits import DEFAULT_MAX_SCORED_TOKENS
from sentspace_jax.status import Status
from sentspace_jax.storage.files import write_rows

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_text_flags(parser)
    parser.add_argument("--output", metavar="R.jsonl", help="also write one row for each sentence")
    options.add_model_and_vectors_flags(parser, "score each sentence under its vector")
    options.add_max_tokens_flag(parser, DEFAULT_MAX_SCORED_TOKENS)


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, arguments.input, arguments.vectors, arguments.model)
    lines = inputs.read_texts(arguments)
    options.start_jax(arguments)
    space, vectors = options.load_space_and_vectors(arguments)
    scores = space.score(
        [line.text for line in lines],
        vectors,
        max_tokens=arguments.max_tokens,
        progress=not arguments.quiet,
    )
    columns = scores.log_prob.tolist(), scores.perplexity.tolist(), scores.tokens.tolist()
    rows = [
        {
            "text": text,
            "original": line.text,
            "log_prob": log_prob,
            "perplexity": perplexity,
            "tokens": tokens,
            "status": Status.TOO_LONG if math.isnan(log_prob) else "scored",
            "preprocessed": text != line.text,
            "line": line.number or None,
        }
        for line, text, log_prob, perplexity, tokens in zip(
            lines, scores.texts, *columns, strict=True
        )
    ]
    if arguments.output:
        write_rows(arguments.output, rows)
    print_table(
        ["log_prob", "perplexity", "tokens", "text"],
        (
            [f"{log_prob:.3f}", f"{perplexity:.2f}", tokens, text]
            for text, log_prob, perplexity, tokens in zip(scores.texts, *columns, strict=True)
        ),
    )
    if skipped := sum(row["status"] == Status.TOO_LONG for row in rows):
        logger.warning(f"{skipped} not scored, {Status.TOO_LONG}: raise --max-tokens")
    print(
        f"{len(rows) - skipped} sentences: perplexity {scores.total_perplexity:.2f}, "
        f"{scores.bits_per_byte:.3f} bits per byte",
        file=sys.stderr,
    )
    return 0
