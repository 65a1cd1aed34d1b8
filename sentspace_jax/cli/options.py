"""The flags that several commands share, and the functions that hand them to the library."""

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
from sentspace_jax.fit.recipe import OPTIONS
from sentspace_jax.limits import DEFAULT_MAX_TOKENS, DEFAULT_MODEL
from sentspace_jax.storage.outputs import ROW_SUFFIXES
from sentspace_jax.storage.vector_formats import format_of
from sentspace_jax.text.reading import Line, iter_sentences
from sentspace_jax.text.reading.source import FORMATS


def reading(*more: Flag, formats: Sequence[str] = FORMATS, column: bool = True) -> Group:
    """Returns the flags that say how each `TextInput` is read.

    Args:
        *more: A command's own flags of this kind.
        formats: The choices for --format.
        column: Whether to include --column and --side, which choose the one text of a record.
    """
    choosing = [
        Flag(
            "--column NAME",
            "The column of a table, or the key of JSON, that holds the text. It may be a number "
            "from 1, or a nested key such as translation.en.",
        ),
        Flag("--side NAME", "The side of a WMT file to read, such as src, ref, en or ref:B."),
    ]
    return Group(
        "file formats",
        *(choosing if column else []),
        *more,
        Flag(
            "--format NAME",
            f"The files' format: {', '.join(formats)}.",
            choices=formats,
            default="auto",
        ),
        Flag("--encoding NAME", "The character encoding, such as windows-1251 or shift-jis."),
        Flag("--delimiter C", "The character between a table's cells, or the word tab."),
        toggle("--quoting", "Whether quotation marks around a cell are syntax, and not text."),
        toggle("--header", "Whether a table's first row names its columns."),
        Flag("--sheet NAME", "The sheet of an Excel workbook to read."),
        note="These are detected. If a file could be read in two ways, the error names the flag "
        "that decides.",
        secondary=True,
    )


def rows(subject: str = "sentence") -> Output:
    """Returns the --output flag that `printing.save_rows` reads, with a row for each `subject`."""
    purpose = f"Also write a row for each {subject} to this .jsonl, .json, .csv or .tsv file."
    return Output("--output FILE", purpose, ROW_SUFFIXES)


def max_tokens(
    purpose: str, default: str = f"{DEFAULT_MAX_TOKENS}, or fewer if the model has no room for them"
) -> Flag:
    """Returns the --max-tokens flag. Its `default` is only shown, as the library chooses it."""
    return Flag("--max-tokens N", purpose, shown_default=default, type=int)


def model_and_vectors(purpose: str) -> tuple[Flag, ...]:
    """Returns the flags that `load_space_and_vectors` reads. `purpose` explains --vectors."""
    model = Input("--model", _MODEL_HELP, shown_default=f"that of --vectors, or {DEFAULT_MODEL}")
    return model, Input("--vectors V.npz", f"{purpose} {_OTHER_VECTORS}"), _SITE_OF_VECTORS


def _recipe_flags() -> list[Flag]:
    """Makes a flag for each option of a recipe that declares one."""
    flags = []
    for option in OPTIONS.values():
        if option.flag is None:
            continue
        if option.values.type is bool:
            flags.append(toggle(option.flag, option.meaning))
        else:
            flags.append(Flag(option.flag, option.meaning, type=option.values.type))
    return flags


TEXTS: tuple[Flag | Group, ...] = (
    TextInput(
        "input INPUT",
        "A file with a sentence on each line, or a table, JSON or a corpus. Give - for standard "
        "input.",
        nargs="?",
    ),
    many("--text S", "A sentence, instead of INPUT or after it. May be repeated.", default=[]),
    reading(),
)
_OTHER_VECTORS = "It may also be a GGUF control vector, a safetensors export or a .npy array."
VECTOR_FILE = Input(
    "vectors V.npz", f'A vector file, which "sentspace encode" writes. {_OTHER_VECTORS}'
)
STRENGTH = Flag(
    "--strength X",
    "Multiply the vectors by X. At 0 nothing is added, and a negative X steers the other way.",
    shown_default=1,
    type=float,
)

_MODEL_HELP = (
    "The language model: a folder, a GGUF file, or a Hugging Face id such as openai-community/gpt2."
)
MODEL = Input("--model", _MODEL_HELP, shown_default=f"{DEFAULT_MODEL}, a small bundled LSTM")
_SITE_OF_VECTORS = Flag(
    "--site",
    "Where a transformer takes the vectors of a .npy array. block:6 adds them before that block, "
    "which is to the output of block 5.",
    shown_default="the site that the file names",
)
MOVED_MODEL = Group(
    "model",
    Input("--model", f"{_MODEL_HELP} It is needed if the file names no model, or that has moved."),
    _SITE_OF_VECTORS,
)
SPACE = (
    Flag(
        "--site",
        "Where a transformer takes the vector. block:6 adds it before that block at every "
        "position, and block:9-11 before each of those blocks. first:6 adds it at the first "
        "position only, and prefix:2 makes it two extra input embeddings.",
        shown_default="the middle block or a higher one, by model and command",
    ),
    Flag(
        "--dim N",
        "The number of values in a vector.",
        shown_default="the size of the state that it is added to",
        type=int,
    ),
    Flag(
        "--projection-seed N",
        "The seed of the random matrix that expands a vector with a smaller --dim.",
        default=0,
    ),
)

BATCH_SIZE = Flag(
    "--batch-size N", "The number of sentences in a batch.", shown_default="by device", type=int
)
PLAN_SETTINGS = many(
    "--plan NAME=VALUE", "Change the plan's settings, as in shard_weights=true,memory=8e9."
)
SHOW_PLAN = switch("--show-plan", "Print the plan's settings on standard error.")
PRECISION = Flag(
    "--precision NAME",
    "The precision of matrix products while fitting: highest, tensorfloat32 or bfloat16.",
    shown_default="by device",
)


def plan_group(*flags: Flag) -> Group:
    """Returns these flags under the heading of the execution plan."""
    note = (
        "The plan says how the work is laid out on this machine. It changes speed, memory and "
        "rounding."
    )
    return Group("execution plan", *flags, note=note, secondary=True)


PLAN = plan_group(BATCH_SIZE, PLAN_SETTINGS, SHOW_PLAN)
FITTING_PLAN = plan_group(*PLAN, PRECISION)

RECIPE = Group(
    "fitting",
    Flag(
        "--recipe NAME",
        "The preset. fast is tuned for speed, and stops early at beam width 1. paper is the "
        "paper's method, which runs to convergence and decodes at width 5.",
        default="fast",
    ),
    Flag("--seed N", "The seed of the random vector that each fit starts from.", default=0),
    Input("--init PATH", "Start from a file of vectors, in any format, or an encoder's folder."),
    *_recipe_flags(),
    note="A fit is the search for one vector, and a recipe is a preset for that search. The flags "
    "from --objective on each change one setting of the recipe. A token's lead is its logit "
    "minus the best other logit.",
)
STRICT = switch("--strict", "Exit with status 1 unless every text is recovered.")
FITTING = (
    max_tokens("The most tokens that a text may have."),
    STRICT,
    Group("model", MODEL, *SPACE),
    RECIPE,
    FITTING_PLAN,
)
HOSTS = Group(
    "several hosts",
    switch("--distributed", "Find the other hosts through Slurm or a TPU pod."),
    Flag("--coordinator HOST:PORT", "The address of host 0, instead of --distributed."),
    Flag("--host-count N", "With --coordinator, the number of hosts.", type=int),
    Flag("--host-index I", "With --coordinator, this host's number, from 0.", type=int),
    note="To share the work among several machines, run the same command on each.",
    secondary=True,
)


def read_input(args: Namespace, more: Sequence[str] = (), blanks: str = "count") -> list[Line]:
    """Reads the sentences of INPUT, if it was given.

    Args:
        args: The parsed flags.
        more: Sentences to append. They get line number 0, since they come from no file.
        blanks: What to do with blank lines, as for `iter_sentences`.
    """
    lines = [] if args.input is None else iter_sentences(args.input, blanks=blanks)
    return [*lines, *(Line(0, text) for text in more)]


def read_texts(args: Namespace, default: Sequence[str] = (), blanks: str = "count") -> list[Line]:
    """Reads the flags in `TEXTS`: the sentences of INPUT, and then each --text.

    Args:
        args: The parsed flags.
        default: The sentences to use if the flags give none.
        blanks: What to do with blank lines, as for `iter_sentences`.

    Raises:
        InputError: There are no sentences, and no default.
    """
    lines = read_input(args, args.text, blanks) or [Line(0, text) for text in default]
    if not lines:
        raise InputError("no sentences: give a file, - for standard input, or --text")
    return lines


def read_plan(args: Namespace) -> dict[str, Any]:
    """Returns the settings of the execution plan that the flags override."""
    flags = values(args, ["batch_size", "precision"]).items()
    own_flags = [f"{name}={value}" for name, value in flags if value is not None]
    return parse_plan([*(getattr(args, "plan", None) or []), *own_flags])


def parse_plan(entries: Sequence[str]) -> dict[str, Any]:
    """Reads the plan's settings from entries such as "shard_weights=true,memory=8e9"."""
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
    """Reads text as a number, a truth value or None if it spells one, and else keeps it."""
    try:
        value = json.loads(text.lower().replace("none", "null"))
    except ValueError:
        return text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def shapes_the_space(args: Namespace) -> bool:
    """Tells whether any flag of `SPACE` differs from its default."""
    return args.site is not None or sets_the_size(args)


def sets_the_size(args: Namespace) -> bool:
    """Tells whether --dim or --projection-seed differs from its default."""
    return (args.dim, args.projection_seed) != (None, 0)


def load_space(
    args: Namespace, vectors: "ss.Vectors | None" = None, *, at_middle: bool = False
) -> "ss.SentenceSpace":
    """Loads the space that `vectors` were made for, or else the space that the flags name.

    A control vector or an export that is given to --init stands in for `vectors`. With `at_middle`,
    a transformer whose site nothing else decides takes the vector at its middle block.
    """
    vectors = _start_with_a_space(args) if vectors is None else vectors
    space = _load_quietly(args, vectors, at_middle)
    if args.show_plan:
        print(space.plan, file=sys.stderr)
    return space


def _load_quietly(
    args: Namespace, vectors: "ss.Vectors | None", at_middle: bool = False
) -> "ss.SentenceSpace":
    """Loads a space as `load_space` does, but does not show its plan."""
    from sentspace_jax.models.loading import at_middle_block, load_model

    plan = read_plan(args)
    ss.enable_compilation_cache()
    if vectors is not None:
        return ss.load_for(vectors, args.model, site=args.site, plan=plan)
    model = DEFAULT_MODEL if args.model is None else args.model
    if at_middle and args.site is None and isinstance(model, str):
        model = at_middle_block(load_model(model, plan=plan))
    return ss.load(model, **values(args, SPACE), plan=plan)


def _start_with_a_space(args: Namespace) -> "ss.Vectors | None":
    """Reads a file that --init names, and returns its vectors if they are to choose the space.

    A file with a fault is so refused before the model is loaded.
    """
    if getattr(args, "init", None) is None or Path(args.init).is_dir():
        return None
    if Path(args.init).is_file() and format_of(Path(args.init)) is None:
        raise InputError(f"{args.init} is not an array (.npy) or any other file of vectors")
    start = ss.Vectors.load(args.init)
    are_offsets = start.origin is not None and "kind" in start.injection
    return start if are_offsets and not sets_the_size(args) else None


def read_strength(args: Namespace) -> float:
    """Reads and checks the flag `STRENGTH`, before a model is loaded."""
    from sentspace_jax.storage.arithmetic import as_strength

    if args.strength is None:
        return 1.0
    if args.vectors is None:
        raise InputError("--strength scales vectors, so it needs --vectors")
    return as_strength(args.strength)


def load_vectors(args: Namespace) -> "ss.Vectors":
    """Loads the vectors that the command's argument `vectors` names.

    Imported vectors, and a --site, are checked against the model. The loaded model then takes the
    place of its name in `args.model`, so that the command does not load it again.
    """
    vectors = ss.Vectors.load(args.vectors)
    if vectors.has_space and args.site is None:
        return vectors
    space = _load_quietly(args, vectors)
    args.model = space.model
    return in_space(vectors, space)


def in_space(vectors: "ss.Vectors", space: "ss.SentenceSpace") -> "ss.Vectors":
    """Returns imported vectors as vectors of this space, and any other vectors as they are."""
    from sentspace_jax.space.importing import adopted

    return adopted(vectors, space.model, space.provenance)


def load_space_and_vectors(args: Namespace) -> "tuple[ss.SentenceSpace, ss.Vectors | None]":
    """Loads any --vectors and their space. Without that flag, it loads the space of --model."""
    vectors = None if args.vectors is None else load_vectors(args)
    return load_space(args, vectors), vectors


def encode_options(args: Namespace, space: "ss.SentenceSpace") -> dict[str, Any]:
    """Reads the flags in `FITTING` as keyword arguments for `SentenceSpace.encode`."""
    init = None if args.init is None else _read_start(Path(args.init), space)
    others = {"init": init, "max_tokens": args.max_tokens, "progress": args.progress}
    return values(args, RECIPE) | others


def _read_start(path: Path, space: "ss.SentenceSpace") -> Any:
    """Loads what --init names: an encoder or vectors."""
    if path.is_dir():
        return ss.seq2seq.load(path, space.model)
    return in_space(ss.Vectors.load(path), space)
