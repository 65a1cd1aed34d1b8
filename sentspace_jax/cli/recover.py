"""Encode sentences, decode them again and show how well they came back."""

import argparse
import dataclasses
import sys
from typing import TYPE_CHECKING

from sentspace_jax.cli import inputs, options, reports
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import highlight_differences, wants_colour
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import write_rows
from sentspace_jax.text.display import printable

if TYPE_CHECKING:
    from sentspace_jax.metrics import Match
    from sentspace_jax.space.recovery import Recovery

EXAMPLES = (
    "The model never saw this sentence, and none of its weights will change.",
    "Seven purple otters audited the lighthouse on Tuesday.",
    "Fares rose 4.7% to €2.35, the ferry company said.",
    "Even a 猫 or a 🦉 comes back, byte for byte.",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_text_flags(parser)
    parser.add_argument("--output", metavar="R.jsonl", help="also write one row for each sentence")
    parser.add_argument("--page", metavar="P.html", help="also show each token's margin on a page")
    options.add_split_flag(parser)
    options.add_fitting_flags(parser)
    options.add_host_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    sources = arguments.input, arguments.model, arguments.init
    check_output(arguments.output, *sources)
    check_output(arguments.page, *sources, flag="--page")
    if arguments.page and arguments.page == arguments.output:
        raise InputError(f"--page and --output both name {arguments.page}")
    if arguments.page and arguments.split:
        raise InputError("--page shows one vector for each text, so it takes no --split")
    lines = inputs.read_texts(arguments, default=EXAMPLES)
    leader = options.start_jax(arguments)
    from sentspace_jax import metrics

    space, texts = options.load_space(arguments), [line.text for line in lines]
    vectors = space.encode(texts, split=arguments.split, **options.encode_options(arguments, space))
    if not leader:
        return 0
    results = space.compare(texts, vectors, progress=not arguments.quiet)
    if arguments.output:
        write_rows(
            arguments.output,
            (
                dataclasses.asdict(result)
                | {"preprocessed": result.text != result.original, "line": line.number or None}
                for line, result in zip(lines, results, strict=True)
            ),
        )
    if arguments.page:
        from sentspace_jax.analysis.neurons import recovery_page

        recovery_page(space, texts, vectors).save(arguments.page)
    for result in results:
        print(_describe(result))
    mean = metrics.mean_match(
        metrics.Match(result.exact_match, result.prefix_match, result.bleu) for result in results
    )
    print(f"mean {_format_match(mean)}")
    sys.stdout.flush()
    statuses = [result.status for result in results]
    return reports.report_statuses(lines, statuses, arguments.strict, can_split=not arguments.split)


def _format_match(match: "Match | Recovery") -> str:
    return (
        f"exact match {match.exact_match:.1f}, prefix match {match.prefix_match:.1f}, "
        f"BLEU {match.bleu:.1f}"
    )


def _describe(result: "Recovery") -> str:
    text, decoded = highlight_differences(result.text, result.decoded, colour=wants_colour())
    facts = f"{result.tokens} tokens, {result.evaluations} evaluations"
    if result.pieces > 1:
        facts += f", {result.pieces} vectors"
    if not result.recovered:
        facts += f", {_format_match(result)}"
    rows = [f"{result.status}: {facts}", f"  text     {text}", f"  decoded  {decoded}"]
    if result.text != result.original:
        rows.insert(1, f"  input    {printable(result.original)}  (changed by preprocessing)")
    return "\n".join(rows)
