"""Generate text, from nothing, a prompt or saved vectors."""

import argparse
import logging
import sys

from sentspace_jax.cli import inputs, options
from sentspace_jax.cli.outputs import check_output
from sentspace_jax.cli.terminal import print_texts
from sentspace_jax.errors import InputError
from sentspace_jax.runtime.limits import DEFAULT_MAX_TOKENS
from sentspace_jax.storage.files import write_rows

logger = logging.getLogger(__name__)

_STRATEGY = "samples", "seed", "temperature", "top_k", "top_p", "beam"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", nargs="?", metavar="INPUT", help="a file of prompts, or - for stdin")
    add("--prompt", action="append", default=[], metavar="S", help="a prompt; may be repeated")
    add("--output", metavar="R.jsonl", help="also write one row for each text")
    inputs.add_reading_flags(parser, "input")
    options.add_model_and_vectors_flags(parser, "generate under each vector")
    options.add_max_tokens_flag(parser, f"{DEFAULT_MAX_TOKENS} after the prompt")
    add(
        "--clamp",
        action="append",
        default=[],
        metavar="UNIT=VALUE",
        help="hold a unit at a value, as in c2:17=3; may be repeated",
    )
    add = parser.add_argument_group("strategy", "The default is ancestral sampling.").add_argument
    add("--samples", type=int, default=1, metavar="N", help="texts for each prompt or vector")
    add("--seed", type=int, default=0, metavar="N", help="seed of the draws (default: 0)")
    add("--temperature", type=float, default=1.0, metavar="T", help="0 is greedy (default: 1)")
    add("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=float, default=1.0, metavar="P", help="draw from the likeliest share P")
    add("--beam", type=int, metavar="N", help="search with this width instead of sampling")


def run(arguments: argparse.Namespace) -> int:
    check_output(arguments.output, arguments.input, arguments.vectors, arguments.model)
    clamp = dict(map(_parse_clamp, arguments.clamp))
    prompts = inputs.read_input(arguments, arguments.prompt)
    options.start_jax(arguments)
    from sentspace_jax.decoding.generation import make_strategy

    strategy = {name: getattr(arguments, name) for name in _STRATEGY}
    make_strategy(**strategy)  # before a model is downloaded
    space, vectors = options.load_space_and_vectors(arguments)
    if vectors is not None and arguments.temperature and not arguments.beam:
        logger.info("sampling under the vectors; sentspace decode gives their own texts")
    found = space.generate(
        [prompt.text for prompt in prompts] or None,
        vectors,
        **strategy,
        clamp=clamp,
        max_tokens=arguments.max_tokens,
        progress=not arguments.quiet,
    )
    if arguments.output:
        # A single prompt serves every vector.
        lines = [prompt.number or None for prompt in prompts] or [None]
        rows = (one._asdict() | {"line": lines[one.source % len(lines)]} for one in found)
        write_rows(arguments.output, rows)
    print_texts([one.text for one in found])
    if cut := sum(not one.finished for one in found):
        print(f"{cut} of {len(found)} texts reached the length cap", file=sys.stderr)
    return 0


def _parse_clamp(text: str) -> tuple[str, float]:
    unit, _, value = text.partition("=")
    try:
        return unit, float(value)
    except ValueError as error:
        raise InputError(f"--clamp takes UNIT=VALUE, as in c2:17=3, not {text!r}") from error
