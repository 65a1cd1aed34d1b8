"""Measure how often a model prefers the grammatical sentence of a minimal pair."""

import argparse

from sentspace_jax.cli import inputs, options
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_table
from sentspace_jax.storage.files import write_rows
from sentspace_jax.text.reading.pairs import read_pairs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="BLiMP's JSON Lines, or two columns: good, bad")
    add("--output", metavar="R.jsonl", help="also write one row for each pair")
    options.add_model_flag(parser)
    options.add_plan_flags(parser)
    inputs.add_reading_flags(parser, "files", formats=["auto", "csv", "tsv", "jsonl"], column=False)


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, *arguments.files, arguments.model)
    pairs = [pair for file in arguments.files for pair in read_pairs(file)]
    options.start_jax(arguments)
    from sentspace_jax.analysis import agreement

    judged = agreement.judge_pairs(
        options.load_space(arguments), pairs, progress=not arguments.quiet
    )
    if arguments.output:
        write_rows(
            arguments.output,
            (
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
            ),
        )
    found = [*agreement.accuracy_by_set(judged).items(), ("all", agreement.accuracy(judged))]
    print_table(
        ["accuracy", "low", "high", "pairs", "set"],
        ([*(f"{share:.1f}" for share in one[1:]), one.pairs, name] for name, one in found),
    )
    return 0
