"""The command that measures how long a text one vector can hold."""

from argparse import Namespace

from sentspace_jax.cli import measuring, options
from sentspace_jax.cli.command import command
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, Input, TextInput, listed
from sentspace_jax.limits import DEFAULT_MODEL


@command(
    TextInput(
        "input INPUT",
        "A file with a long text on each line, or a table, JSON or a corpus. It may be left out "
        "with --random-words.",
        nargs="?",
    ),
    Flag("--output FOLDER", "The folder for the results and the figure.", required=True),
    Flag(
        "--budget TFLOP",
        "The arithmetic that may go into one vector, in units of 10^12 floating-point operations.",
        default=10.0,
    ),
    Input(
        "--random-words LIST",
        "Also measure texts of words that are drawn uniformly from this file, which has one word "
        "a line. The flags about file formats apply to it only if there is no INPUT.",
    ),
    OVERWRITE,
    Group(
        "grid",
        Input(
            "--model",
            "A language model: a folder, a GGUF file or a Hugging Face id. May be repeated.",
            shown_default=DEFAULT_MODEL,
            action="append",
        ),
        listed(
            "--sites A,B",
            "The places where a transformer takes the vector, such as prefix,block:6. The default "
            "is the middle block.",
        ),
        listed("--site A,B", "Another spelling of --sites.", dest="sites"),
        listed("--dims A,B", "The vector sizes to try. The default is the site's own size."),
        listed(
            "--methods A,B",
            "The ways to fit: fast, or the published subramani, kuratov and tarasov. Those three "
            "may be given a learning rate, as in tarasov@0.5.",
            "fast",
        ),
        Flag(
            "--count N",
            "The number of texts from the start of INPUT, and of texts of random words.",
            default=3,
        ),
        options.max_tokens(
            "Try no more than this many tokens of a text.", "as many as the model can read"
        ),
        Flag("--seed N", "The seed of the random starts, and of the random words.", default=0),
        note="Every text is measured under every combination of these settings.",
    ),
    options.reading(),
    options.plan_group(options.PLAN_SETTINGS, options.PRECISION),
    examples=["sentspace capacity examples/long.jsonl --count 1 --budget 0.01 --output capacity"],
    resumes=True,
)
def capacity(args: Namespace) -> None:
    """Measures how long a text one vector can hold.

    For each text, it searches for the longest beginning that one vector makes the model say
    exactly, and tells whether the budget, the vector or the text was the limit. It prints a table,
    and writes rows.jsonl, summary.csv and capacity.png. If the command is interrupted, run it again
    and it resumes.
    """
    models = args.model or [DEFAULT_MODEL]
    measuring.measure_and_report(args, models, args.input, options.read_plan(args))
