"""The command that asks which of two texts a model prefers."""

from argparse import Namespace

from sentspace_jax.cli import options, printing, prompting
from sentspace_jax.cli.command import command, values
from sentspace_jax.cli.flags import Flag, Group, TextInput, toggle
from sentspace_jax.text.messages import with_system
from sentspace_jax.text.reading.minimal_pairs import MinimalPair, read_pairs
from sentspace_jax.text.reading.source import TABLES
from sentspace_jax.text.reading.texts import naming_line

_PAIR_COLUMNS = (
    Flag("--good-column NAME", "The column of grammatical sentences: a name, or a number from 1."),
    Flag("--bad-column NAME", "The column of ungrammatical sentences."),
)
_PROMPT_COLUMNS = (
    Flag(
        "--prompt-column NAME",
        "The column that holds each pair's prompt.",
        shown_default="prompt, or else instruction, question, input and context",
    ),
    toggle("--prompts", "Whether to read a column of prompts.", shown_default="yes", default=True),
)


@command(
    TextInput(
        "files FILE",
        "A table with the columns good and bad, preference data with chosen and rejected, or a "
        "JSON Lines file of the BLiMP benchmark.",
        nargs="+",
    ),
    options.rows("pair"),
    options.MODEL,
    Group("prompts", *_PROMPT_COLUMNS, *prompting.CHAT),
    options.reading(*_PAIR_COLUMNS, formats=["auto", *TABLES], column=False),
    options.PLAN,
    examples=["sentspace agreement examples/pairs.tsv"],
)
def agreement(args: Namespace) -> None:
    """Measures how often a model prefers the grammatical sentence.

    Each pair holds a grammatical sentence and an ungrammatical one that differs slightly. The model
    is right if it finds the first more probable. The accuracy is printed in percent, between the
    low and high ends of its 95% confidence interval. In preference data, a pair holds a chosen
    answer and a rejected one, which are both scored after their prompt.
    """
    chat = prompting.chat_options(args)
    pairs = []
    for file in args.files:
        for pair in read_pairs(file, **values(args, [*_PAIR_COLUMNS, *_PROMPT_COLUMNS])):
            with naming_line(file, pair.line or 0):
                pair.check_suits(chat["chat"])
            pairs.append(pair)
    from sentspace_jax.analysis.agreement import accuracy, accuracy_by_set, judge_pairs

    judged = judge_pairs(options.load_space(args), pairs, **chat, progress=args.progress)
    has_prompts = any(pair.prompt for pair in pairs)
    has_bad_prompts = any(pair.bad_prompt for pair in pairs)
    rows = (
        {
            "set": result.pair.group,
            "line": result.pair.line,
            "sentence_good": result.pair.good,
            "sentence_bad": result.pair.bad,
            "good_log_prob": result.good_log_prob,
            "bad_log_prob": result.bad_log_prob,
            "correct": result.correct,
        }
        | ({"prompt": with_system(args.system, result.pair.prompt)} if has_prompts else {})
        | ({"bad_prompt": _bad_prompt(args.system, result.pair)} if has_bad_prompts else {})
        for result in judged
    )
    printing.save_rows(args, rows)
    sets = [*accuracy_by_set(judged).items(), ("all", accuracy(judged))]
    table = (found._asdict() | {"set": name} for name, found in sets)
    printing.print_table(table, accuracy=".1f", low=".1f", high=".1f", pairs="d", set="s")


def _bad_prompt(system: str | None, pair: MinimalPair) -> object:
    return with_system(system, pair.bad_prompt or pair.prompt)
