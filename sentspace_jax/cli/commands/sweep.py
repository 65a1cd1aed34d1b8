"""The command that runs the paper's main experiment, for any model and text."""

from argparse import Namespace
from pathlib import Path

from sentspace_jax.cli import options, sweeping
from sentspace_jax.cli.command import command
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, Input, TextInput, listed
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL


@command(
    TextInput("files INPUT", "Files of sentences, in any format. Each is a data set.", nargs="+"),
    listed("--dims A,B", "The vector sizes to try, such as 128,256,512,1024.", required=True),
    Flag("--output FOLDER", "The folder for the results and the figure.", required=True),
    listed(
        "--thresholds A,B",
        "For each of these percentages, the report gives the effective dimension: the smallest "
        "size at which more than that share of tokens comes back in place.",
        sweeping.THRESHOLDS,
    ),
    Flag("--chunk-size N", "The most fits that run together and are saved together.", default=256),
    OVERWRITE,
    Group(
        "grid",
        Input(
            "--model",
            "A language model: a folder, a Hugging Face id or a GGUF file. May be repeated.",
            shown_default=DEFAULT_MODEL,
            action="append",
        ),
        listed(
            "--site A,B",
            "The places where a transformer takes the vector, such as block:3,block:6. "
            "By default it is the middle block.",
            dest="sites",
        ),
        listed(
            "--recipes A,B",
            "The ways to fit. Each is fast or paper, with an optional label and changes, as in "
            "cg=paper:evaluations=500.",
            "fast",
        ),
        listed("--beams A,B", "The beam widths to decode at.", "5"),
        Flag("--count N", "The number of sentences to draw from each INPUT.", default=100),
        listed(
            "--controls A,B",
            "More data sets, made from the first INPUT. shuffled reorders each sentence's words, "
            "and random draws as many tokens uniformly.",
        ),
        Flag("--inits N", "The number of random starts for each sentence.", default=1),
        Flag(
            "--projections N",
            "The number of random matrices to try for each size below the model's own.",
            default=1,
        ),
        Flag("--seed N", "The seed of the first start and of the first matrix.", default=0),
        Flag("--max-tokens N", "Draw no sentence with more tokens.", default=100),
        note="Every sentence is fitted under every combination of these settings.",
    ),
    options.reading(),
    options.plan_group(options.BATCH_SIZE, options.PLAN_SETTINGS, options.PRECISION),
    options.HOSTS,
    examples=["sentspace sweep examples/sentences.txt --count 4 --dims 256,1024 --output sweep"],
    resumes=True,
)
def sweep(args: Namespace) -> None:
    """Measures how well sentences come back at each vector size.

    This is the main experiment of "Can Unconditional Language Models Recover Arbitrary Sentences?"
    (Subramani, Bowman and Cho, 2019). It writes summary.csv, and recoverability.png after the
    paper's Figure 2. If the command is interrupted, run it again and it resumes.
    """
    if not args.dims:
        raise InputError("--dims needs at least one size, as in 128,256")
    paths = [str(file.path) for file in args.files]
    models = args.model or [DEFAULT_MODEL]
    for what, given in (("INPUT", paths), ("--model", models)):
        if len(set(given)) < len(given):
            raise InputError(f"{what} names one twice")
    names = [Path(path).name for path in paths]
    if len(set(names)) < len(names):
        names = paths
    files = dict(zip(names, args.files, strict=True))
    named_models = {model: model for model in models}
    sweeping.sweep_and_report(args, named_models, files, options.read_plan(args))
