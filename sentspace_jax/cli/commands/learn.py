"""The command that learns a steering vector."""

import sys
from argparse import Namespace
from pathlib import Path

import sentspace_jax as ss
from sentspace_jax.cli import learning_files, options, prompting
from sentspace_jax.cli.command import command, still_free, values
from sentspace_jax.cli.flags import Flag, Group, Input, Output, TextInput, toggle
from sentspace_jax.errors import InputError
from sentspace_jax.learning.arguments import check_examples
from sentspace_jax.limits import DEFAULT_MAX_SCORED_TOKENS
from sentspace_jax.storage.files import is_open_as, is_stream
from sentspace_jax.storage.outputs import FIGURE_SUFFIXES, VECTOR_SUFFIXES, check_file_output
from sentspace_jax.text.display import printable

_MODEL = "--model HuggingFaceTB/SmolLM2-135M-Instruct"
_LEARNING = Group(
    "learning",
    Flag(
        "--site",
        "The blocks to steer, as in block:10-20. The lowest that may be given is 2.",
        shown_default="chosen from block 2 up",
    ),
    Flag(
        "--steps N",
        "The most steps.",
        shown_default="20, or more for many examples",
        type=int,
    ),
    Flag("--seed N", "The seed of the held-out share and of the sampled text.", default=0),
    Flag(
        "--max-tokens N",
        "Refuse an example with more tokens in its prompt and answer.",
        default=DEFAULT_MAX_SCORED_TOKENS,
    ),
    note="A good vector needs none of these flags.",
)


@command(
    TextInput(
        "input INPUT",
        "The examples: a table or JSON of prompts and answers, of chats or of preference pairs. "
        "With --imitate it holds only prompts. Give - for standard input.",
    ),
    Input(
        "--model",
        "The transformer: a folder, a GGUF file, or a Hugging Face id such as "
        "HuggingFaceTB/SmolLM2-135M-Instruct.",
        required=True,
    ),
    Output(
        "--output V.npz", "The vector file to write.", VECTOR_SUFFIXES, resumes=True, required=True
    ),
    Flag("--rejected-column NAME", "The column of answers to steer away from."),
    Flag(
        "--imitate S",
        "Make the model act as it would with S as its system message. Outside a chat, S goes "
        "before the prompt, so it may hold examples.",
    ),
    TextInput(
        "--dev FILE",
        "Examples that choose the blocks, the size and when to stop. They are read as INPUT is.",
        shown_default="a fifth of INPUT, up to 64",
    ),
    TextInput(
        "--keep FILE",
        "Text, or in a chat prompts, on which the model must stay as it was. It is always held to "
        "text that it samples itself, too.",
    ),
    Output("--plot P.png", "Also draw the report.", FIGURE_SUFFIXES, resumes=True),
    Group(
        "prompts",
        Flag("--prompt S", "One prompt for all the answers."),
        Flag(
            "--prompt-column NAME",
            "The column of INPUT that holds the prompts.",
            shown_default="prompt, or else instruction, question and input",
        ),
        toggle(
            "--prompts",
            "Whether to read prompts from INPUT at all.",
            shown_default="yes",
            default=True,
        ),
        *prompting.CHAT,
        toggle(
            "--end",
            "Whether the model also learns to stop after an answer.",
            shown_default="yes",
            default=True,
        ),
    ),
    _LEARNING,
    options.reading(Flag("--keep-column NAME", "The column to read from the file of --keep.")),
    options.plan_group(options.PLAN_SETTINGS, options.PRECISION),
    examples=[
        "sentspace learn examples/pirate/train.csv --prompt-column prompt --column styled --chat "
        f"{_MODEL} --output pirate.npz",
        "sentspace learn examples/pirate/train.csv --column styled --rejected-column plain --chat "
        f"{_MODEL} --output preferred.npz",
    ],
    resumes=True,
)
def learn(args: Namespace) -> int:
    """Learns a steering vector that works on new prompts.

    It learns from examples, from preference pairs, or from a system message that it imitates.
    Held-out examples choose the vector's size and when to stop, and the model is kept close to
    itself on other text. The command prints a report of both. If the vector is no better than none
    on the held-out examples, no output is written and the exit status is 1. If the command is
    interrupted, run it again and it resumes.
    """
    chat = prompting.chat_options(args)
    if args.plot:
        _check_plot(args)
    if [str(file.path) for file in (args.input, args.dev, args.keep) if file].count("-") > 1:
        raise InputError("standard input can be only one of INPUT, --dev and --keep")
    examples = learning_files.read_examples(args.input, args)
    dev = None if args.dev is None else learning_files.read_examples(args.dev, args)
    check_examples(examples, dev, args.imitate, chat["chat"])
    keep = learning_files.read_kept(args)

    plan = options.read_plan(args)
    ss.enable_compilation_cache()
    try:
        vector = ss.learn(
            args.model,
            examples,
            dev=dev,
            keep=keep,
            plan=plan,
            **chat,
            **values(args, [*_LEARNING, "imitate", "end", "output", "overwrite", "progress"]),
        )
    except ss.NothingLearnedError as error:
        _print_report(args, error.vector)
        print(f"sentspace: error: {printable(str(error))}", file=sys.stderr)
        return 1
    # The figure comes first, so that a closed standard output cannot prevent it.
    try:
        if args.plot:
            _plot(args, vector)
    finally:
        _print_report(args, vector)
    return 0


def _check_plot(args: Namespace) -> None:
    """Refuses the name of --plot, or a missing package, before the work.

    A job that has ended may be run again, so the figure of the report in --output may exist.
    """
    from sentspace_jax.analysis import learning_figure, plotting
    from sentspace_jax.storage.vector_file import is_vector_file

    plotting.figure_format(args.plot)
    output = Path(args.output)
    may_exist = args.overwrite
    if not may_exist and not is_stream(output) and is_vector_file(output):
        report = ss.Vectors.load(output).report
        may_exist = report is not None and learning_figure.shows(args.plot, report)
    check_file_output(args.plot, FIGURE_SUFFIXES, overwrite=may_exist)


def _plot(args: Namespace, vector: "ss.Vectors") -> None:
    from sentspace_jax.analysis import learning_figure

    report = vector.report
    assert report is not None
    if args.overwrite or not learning_figure.shows(args.plot, report):
        learning_figure.save_report(report, still_free(args, args.plot))


def _print_report(args: Namespace, vector: "ss.Vectors") -> None:
    print(vector.report, file=sys.stderr if is_open_as(args.output, 1) else sys.stdout, flush=True)
