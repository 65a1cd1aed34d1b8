"""The paper's main experiment, for any model and text."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from sentspace_jax.cli import options, sweeping
from sentspace_jax.cli.command import command
from sentspace_jax.cli.flags import OVERWRITE, Flag, Group, Input, TextInput
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MODEL


def _split(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def _listed(usage: str, help: str, default: str = "", **more: Any) -> Flag:
    """A flag whose entries are parted by commas."""
    help += f" (default: {default})" if default else ""
    return Flag(usage, help, type=_split, default=_split(default), **more)


@command(
    TextInput("files INPUT", "text, a table, JSON or a corpus; each is a data set", nargs="+"),
    _listed("--dims A,B", "sizes of a vector, as in 128,256,512,1024", required=True),
    Flag("--output FOLDER", "for summary.csv and recoverability.png", required=True),
    OVERWRITE,
    Group(
        "grid",
        Input(
            "--model",
            "a folder or a Hugging Face id; may be repeated (default: wiki-small)",
            action="append",
        ),
        _listed("--site A,B", "in a transformer, as in block:3,block:6", dest="sites"),
        _listed("--recipes A,B", "each is [LABEL=]NAME[:OPTION=VALUE]..., as in paper", "fast"),
        _listed("--beams A,B", "beam widths", "5"),
        Flag("--count N", "sentences drawn from each INPUT", default=100),
        _listed("--controls A,B", "shuffled or random: more data sets, made from the first"),
        Flag("--inits N", "random starts for each sentence", default=1),
        Flag("--projections N", "random matrices for each dim below the model's", default=1),
        Flag("--seed N", "of the first start and the first projection", default=0),
        Flag("--max-tokens N", "longer sentences are not drawn", default=100),
    ),
    _listed("--thresholds A,B", "of exact match, for effective dimensions", sweeping.THRESHOLDS),
    Flag("--chunk-size N", "the most fits that run, and are saved, together", default=256),
    options.reading(),
    Group(options.PLAN.title, *options.PLAN[:2], options.PRECISION),
    options.HOSTS,
    resumes=True,
)
def sweep(args: Namespace) -> None:
    """Measure recovery at several sizes of vector, and draw the paper's Figure 2."""
    if not args.dims:
        raise InputError("--dims needs at least one size, as in 128,256")
    paths = [str(file.path) for file in args.files]
    models = args.model or [DEFAULT_MODEL]
    for what, given in (("INPUT", paths), ("--model", models)):
        if len(set(given)) < len(given):
            raise InputError(f"{what} names one twice")
    names = [Path(path).name for path in paths]
    files = dict(zip(names if len(set(names)) == len(names) else paths, args.files, strict=True))
    sweeping.sweep_and_report(args, {one: one for one in models}, files, options.read_plan(args))
