"""Check that this machine gives right answers, and time it. It needs no data or network."""

import argparse
import sys

from sentspace_jax.cli import inputs, options
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.errors import InputError, check_choice, check_integer
from sentspace_jax.runtime.limits import DEFAULT_MODEL
from sentspace_jax.storage.records import write_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", metavar="INPUT", help="your own sentences, for the bundled model")
    add("--output", metavar="B.json", help="also write the figures, versions and hardware")
    add("--models", metavar="A,B", help="of wiki-small, large-lstm and gpt2-shape (default: all)")
    add("--count", type=int, metavar="N", help="sentences for a model (default: a few batches)")
    inputs.add_reading_flags(parser, "input")
    options.add_plan_flags(parser, precision=True)


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, arguments.input)
    if arguments.count is not None:
        check_integer("--count", arguments.count, 1)
    texts = [line.text for line in inputs.read_input(arguments, ())]
    if arguments.input is not None and not texts:
        raise InputError(f"{arguments.input} holds no sentences")
    plan = options.plan_settings(arguments)
    import jax

    from sentspace_jax.analysis.machine import checks, report, workloads

    given = arguments.models
    names = workloads.NAMES if given is None else [name.strip() for name in given.split(",")]
    for name in names:
        check_choice("--models", name, workloads.NAMES)
    if texts and DEFAULT_MODEL not in names:
        raise InputError(f"INPUT is for {DEFAULT_MODEL}, which --models leaves out")
    checks.cpu_device()
    content = {"format_version": report.FORMAT_VERSION, **report.describe_machine()}
    rows = []
    # Compile time is one of the figures, so no program may come from the cache.
    jax.config.update("jax_enable_compilation_cache", False)
    for name in dict.fromkeys(names):
        workload = workloads.make_workload(name, plan, texts, arguments.count)
        if arguments.show_plan:
            print(workload.space.plan, file=sys.stderr)
        rows.append(report.run_workload(workload, progress=not arguments.quiet))
        del workload  # or its weights would count in the next model's memory
        if arguments.output:
            write_json(arguments.output, content | {"rows": rows})
    print(report.format_report(content, rows))
    return 0 if all(row["correct"] for row in rows) else 1
