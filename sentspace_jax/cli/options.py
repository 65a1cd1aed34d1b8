"""The flags that several commands share, and their way into the library."""

import json
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sentspace_jax as ss
from sentspace_jax.cli.command import values
from sentspace_jax.cli.flags import Flag, Group, Input, Output, TextInput, many, switch, toggle
from sentspace_jax.errors import InputError
from sentspace_jax.limits import DEFAULT_MAX_TOKENS, DEFAULT_MODEL
from sentspace_jax.storage.outputs import ROW_SUFFIXES
from sentspace_jax.text.reading import Line, iter_sentences
from sentspace_jax.text.reading.source import FORMATS


def reading(formats: Sequence[str] = FORMATS, *, column: bool = True) -> Group:
    """How to read each `TextInput`."""
    columns = [
        Flag("--column NAME", "of a table or JSON, as in translation.en; or a number from 1"),
        Flag("--side NAME", "of a WMT file, as in src, ref, en or ref:B"),
    ]
    return Group(
        "reading",
        *(columns if column else []),
        Flag("--format", "text is one sentence a line", choices=formats, default="auto"),
        Flag("--encoding NAME", "as in windows-1251 or shift-jis"),
        Flag("--delimiter C", "between a table's cells: a character, or tab"),
        toggle("--quoting", "whether quotation marks around a cell belong to the table"),
        toggle("--header", "whether a table's first row names its columns"),
        Flag("--sheet NAME", "of a workbook"),
        note="By default all this is detected.",
    )


def rows(subject: str = "sentence") -> Output:
    """The --output of `printing.save_rows`."""
    purpose = f"also write one row for each {subject}; or R.json, R.csv, R.tsv"
    return Output("--output R.jsonl", purpose, ROW_SUFFIXES)


def max_tokens(default: str = f"{DEFAULT_MAX_TOKENS}, or what the model allows") -> Flag:
    """The length cap, whose default is left to the library."""
    return Flag("--max-tokens N", f"length cap (default: {default})", type=int)


def model_and_vectors(purpose: str) -> tuple[Flag, Flag, Group]:
    """What `load_space_and_vectors` reads."""
    model = Input("--model", "a folder or a Hugging Face id (default: the vectors', or wiki-small)")
    return model, Input("--vectors V.npz", purpose), PLAN


TEXTS: tuple[Flag | Group, ...] = (
    TextInput("input INPUT", "text, a table, JSON or a corpus; - for stdin", nargs="?"),
    many("--text S", "a sentence; may be repeated", default=[]),
    reading(),
)
MODEL = Input("--model", "a folder or a Hugging Face id (default: wiki-small)")
SPACE = (
    Flag("--site", "in a transformer: block:6, block:9-11, first:6 or prefix:2 (default: middle)"),
    Flag("--dim N", "size of a vector (default: the model's own)", type=int),
    Flag("--projection-seed N", "for a smaller dim", default=0),
)
PLAN = Group(
    "execution plan",
    Flag("--batch-size N", "sentences in a batch (default: by device)", type=int),
    many("--plan NAME=VALUE", "override its settings, as in shard_weights=true,memory=8e9"),
    switch("--show-plan", "print the plan on standard error"),
)
PRECISION = Flag("--precision", "of the search: highest, tensorfloat32 or bfloat16")
FITTING_PLAN = Group(PLAN.title, *PLAN, PRECISION)
RECIPE = Group(
    "fitting",
    Flag("--recipe", "fast or paper", default="fast"),
    Flag("--objective", "margin, likelihood, or yours as module.Name"),
    Flag("--solver", "polyak, adam, cg, or yours as module.Name"),
    Flag("--beam N", "beam width to fit for (fast: 1, paper: 5)", type=int),
    Flag("--steps N", "cap on solver iterations for a sentence", type=int),
    toggle("--early-stop", "stop each sentence once it is recovered (fast: yes, paper: no)"),
    Flag("--seed N", "seed of the start", default=0),
    Input("--init PATH", "start from an encoder's folder, a .npz or a .npy file"),
    Flag("--norm-penalty X", "weight of a penalty on a vector's length", type=float),
    Flag("--noise X", "noise on a vector while it is fitted, in logits", type=float),
    Flag("--corruption P", "share of input tokens replaced while fitting, as in 0.3", type=float),
    Flag("--margin M", "lead that every token needs, in logits (default: by model)", type=float),
    Flag("--max-norm X", "cap on a vector's length", type=float),
    note="Defaults come from the recipe.",
)
STRICT = switch("--strict", "exit with status 1 unless all are recovered")
FITTING = Group("model", MODEL, *SPACE), RECIPE, max_tokens(), STRICT, FITTING_PLAN
HOSTS = Group(
    "several hosts",
    switch("--distributed", "find the other hosts from Slurm or a TPU pod"),
    Flag("--coordinator HOST:PORT", "or name the address of host 0"),
    Flag("--host-count N", "with --coordinator: how many hosts", type=int),
    Flag("--host-index I", "with --coordinator: this host, from 0", type=int),
    note="Run the same command on each.",
)


def read_input(args: Namespace, more: Sequence[str] = (), blanks: str = "count") -> list[Line]:
    """INPUT's sentences and then `more`, which have line number 0."""
    lines = [] if args.input is None else iter_sentences(args.input, blanks=blanks)
    return [*lines, *(Line(0, text) for text in more)]


def read_texts(args: Namespace, default: Sequence[str] = (), blanks: str = "count") -> list[Line]:
    """Reads `TEXTS`: INPUT's sentences and then each --text; without either, the default."""
    lines = read_input(args, args.text, blanks) or [Line(0, text) for text in default]
    if not lines:
        raise InputError("no sentences: give a file, - for standard input, or --text")
    return lines


def read_plan(args: Namespace) -> dict[str, Any]:
    """The settings of the execution plan that the flags override."""
    flags = values(args, ["batch_size", "precision"]).items()
    own_flags = [f"{name}={value}" for name, value in flags if value is not None]
    return parse_plan([*(args.plan or []), *own_flags])


def parse_plan(entries: Sequence[str]) -> dict[str, Any]:
    """From entries such as "shard_weights=true,memory=8e9"."""
    settings = {}
    for part in ",".join(entries).split(","):
        name, equals, text = (word.strip() for word in part.partition("="))
        name = name.replace("-", "_")
        if name in settings:
            raise InputError(f"the plan's {name} was given twice, and it takes one value")
        if equals:
            settings[name] = _plain_value(text)
        elif name:
            raise InputError(f"--plan takes NAME=VALUE, not {part!r}")
    return settings


def _plain_value(text: str) -> Any:
    try:
        value = json.loads(text.lower().replace("none", "null"))
    except ValueError:
        return text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def shapes_the_space(args: Namespace) -> bool:
    """Whether any flag of `SPACE` was given."""
    return (args.site, args.dim, args.projection_seed) != (None, None, 0)


def load_space(args: Namespace, vectors: "ss.Vectors | None" = None) -> "ss.SentenceSpace":
    """The space of `vectors`, or else the one that the flags name, under the flags' plan."""
    plan = read_plan(args)
    ss.enable_compilation_cache()
    if vectors is None:
        model = DEFAULT_MODEL if args.model is None else args.model
        space = ss.load(model, **values(args, SPACE), plan=plan)
    else:
        space = ss.load_for(vectors, args.model, plan=plan)
    if args.show_plan:
        print(space.plan, file=sys.stderr)
    return space


def load_space_and_vectors(args: Namespace) -> "tuple[ss.SentenceSpace, ss.Vectors | None]":
    """Any --vectors and their own space, or without them the model's."""
    vectors = None if args.vectors is None else ss.Vectors.load(args.vectors)
    return load_space(args, vectors), vectors


def encode_options(args: Namespace, space: "ss.SentenceSpace") -> dict[str, Any]:
    """Reads `FITTING`, as the options of `SentenceSpace.encode`."""
    init = None if args.init is None else _read_start(Path(args.init), space)
    others = {"init": init, "max_tokens": args.max_tokens, "progress": args.progress}
    return values(args, RECIPE) | others


def _read_start(path: Path, space: "ss.SentenceSpace") -> Any:
    from sentspace_jax.storage.arrays import is_archive, read_array

    if path.is_dir():
        return ss.seq2seq.load(path, space.model)
    return ss.Vectors.load(path) if is_archive(path) else read_array(path)
