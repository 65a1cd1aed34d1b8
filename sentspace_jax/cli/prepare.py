"""Turn raw documents into a corpus for training, by the paper's pipeline."""

import argparse
import dataclasses

from sentspace_jax.cli import inputs
from sentspace_jax.corpus.settings import FORMATS, PARTS, SPLITTERS, PreparationSettings
from sentspace_jax.text.display import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="documents; gz, bz2 or xz too")
    parser.add_argument("--output", required=True, metavar="FOLDER", help="for `sentspace train`")
    parser.add_argument("--workers", type=int, metavar="N", help="processes (default: all cores)")
    inputs.add_reading_flags(parser, "files", "dev", "test", formats=FORMATS)
    add = parser.add_argument_group("documents").add_argument
    add("--date-column", metavar="NAME", help="of a table or JSON Lines (default: %(default)s)")
    add("--skip-malformed", action="store_true", help="warn of a bad document instead of stopping")
    add = parser.add_argument_group("sentences").add_argument
    add("--splitter", choices=SPLITTERS, help="auto (default): punkt if installed, else trained")
    add("--moses", action=argparse.BooleanOptionalAction, help="tokenise as Moses (default: yes)")
    add("--lowercase", action=argparse.BooleanOptionalAction, help="lowercase (default: yes)")
    add("--merges", type=int, metavar="N", help="BPE merges (default: %(default)s)")
    add("--max-tokens", type=int, metavar="N", help="leave out longer ones (default: %(default)s)")
    add = parser.add_argument_group("parts", "By document, by date, or by file.").add_argument
    add("--dev-share", type=float, metavar="X", help="of the documents (default: %(default)s)")
    add("--test-share", type=float, metavar="X", help="of the documents (default: %(default)s)")
    add("--seed", type=int, metavar="N", help="decides which documents (default: %(default)s)")
    add("--dev-from", metavar="DATE", help="the first day of dev, as 2010-11 or 2010-11-01")
    add("--test-from", metavar="DATE", help="the first day of test")
    add("--dev", metavar="FILE", help="the dev documents")
    add("--test", metavar="FILE", help="the test documents")
    parser.set_defaults(**dataclasses.asdict(PreparationSettings()))


def run(arguments: argparse.Namespace) -> int:
    fields = dataclasses.fields(PreparationSettings)
    settings = PreparationSettings(**{one.name: getattr(arguments, one.name) for one in fields})
    from sentspace_jax.corpus.pipeline import prepare

    record = prepare(
        arguments.files,
        arguments.output,
        settings,
        dev=arguments.dev,
        test=arguments.test,
        workers=arguments.workers,
        progress=not arguments.quiet,
    ).record
    print(
        f"{printable(arguments.output)}: {record['vocab_size']:,} pieces, "
        f"splitter {record['splitter']}"
    )
    for part in PARTS:
        counts = record["counts"][part]
        print(
            f"  {part}: {counts['documents']:,} documents, {counts['sentences']:,} sentences, "
            f"{counts['tokens']:,} tokens; {counts['too_long']:,} sentences left out as too long"
        )
    return 0
