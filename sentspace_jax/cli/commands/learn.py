"""The command that learns a steering vector."""

import logging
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
from sentspace_jax.storage.files import is_open_as
from sentspace_jax.storage.outputs import FIGURE_SUFFIXES, OVERWRITE_ADVICE, VECTOR_SUFFIXES

logger = logging.getLogger(__name__)

_MODEL = "--model HuggingFaceTB/SmolLM2-135M-Instruct"
_LEARNING = Group(
    "learning",
    Flag(
        "--site",
        "The blocks to steer, as in block:10-20.",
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
def learn(args: Namespace) -> None:
    """Learns a steering vector that works on new prompts.

    It learns from examples, from preference pairs, or from a system message that it imitates.
    Held-out examples choose the vector's size and when to stop, and the model is kept close to
    itself on other text. The command prints a report of both. If it is interrupted, run it again
    and it resumes.
    """
    chat = prompting.chat_options(args)
    # A job that has ended may be run again, and then finds its figure beside its vector.
    is_drawn = bool(args.plot) and Path(args.plot).is_file() and not args.overwrite
    if is_drawn and not Path(args.output).is_file():
        raise InputError(f"{args.plot} already exists; {OVERWRITE_ADVICE}")
    if args.plot:
        # A name that is no figure's, or a missing package, is refused before the work.
        from sentspace_jax.analysis import learning_figure, plotting

        plotting.figure_format(args.plot)
    if [str(file.path) for file in (args.input, args.dev, args.keep) if file].count("-") > 1:
        raise InputError("standard input can be only one of INPUT, --dev and --keep")
    examples = learning_files.read_examples(args.input, args)
    dev = None if args.dev is None else learning_files.read_examples(args.dev, args)
    check_examples(examples, dev, args.imitate, chat["chat"])
    keep = learning_files.read_kept(args)

    plan = options.read_plan(args)
    ss.enable_compilation_cache()
    vector = ss.learn(
        args.model,
        examples,
        dev=dev,
        keep=keep,
        plan=plan,
        **chat,
        **values(args, [*_LEARNING, "imitate", "end", "output", "overwrite", "progress"]),
    )
    report = vector.report
    assert report is not None
    print(report, file=sys.stderr if is_open_as(args.output, 1) else sys.stdout, flush=True)
    if is_drawn:
        logger.warning(f"{args.plot} already exists, and is left as it is")
    elif args.plot:
        plotting.save_figure(learning_figure.draw_report(report), still_free(args, args.plot))
