"""The flags that choose a space and a fit, and their way into the library."""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sentspace_jax.errors import InputError
from sentspace_jax.runtime.limits import DEFAULT_MAX_TOKENS, DEFAULT_MODEL

if TYPE_CHECKING:
    from sentspace_jax.space import SentenceSpace, Start
    from sentspace_jax.storage.vectors import Vectors

_ENCODE_OPTIONS = (
    "recipe",
    "objective",
    "solver",
    "beam",
    "steps",
    "early_stop",
    "norm_penalty",
    "noise",
    "seed",
    "max_tokens",
)


def add_model_flag(parser: argparse._ActionsContainer) -> None:
    """--model, which `model_name` reads."""
    parser.add_argument("--model", help="a folder or a Hugging Face id (default: wiki-small)")


def model_name(arguments: argparse.Namespace) -> str:
    """What --model says, or the bundled model."""
    return DEFAULT_MODEL if arguments.model is None else arguments.model


def add_space_flags(parser: argparse._ActionsContainer) -> None:
    """What `load` takes besides the model."""
    add = parser.add_argument
    add(
        "--site",
        help="for a transformer: block:6, block:9-11, first:6 or prefix:2 (default: middle block)",
    )
    add("--dim", type=int, metavar="N", help="size of a vector (default: the model's own)")
    add(
        "--projection-seed", type=int, default=0, metavar="N", help="for a smaller dim (default: 0)"
    )


def add_fitting_flags(parser: argparse.ArgumentParser) -> None:
    """What `load` and `encode` take."""
    group = parser.add_argument_group("model")
    add_model_flag(group)
    add_space_flags(group)
    add = parser.add_argument_group("fitting", "Defaults come from the recipe.").add_argument
    add("--recipe", default="fast", help="fast (default) or paper")
    add("--objective", help="margin or likelihood")
    add("--solver", help="polyak, adam or cg")
    add("--beam", type=int, metavar="N", help="beam width to fit for (fast: 1, paper: 5)")
    add("--steps", type=int, metavar="N", help="cap on solver iterations for a sentence")
    add(
        "--early-stop",
        action=argparse.BooleanOptionalAction,
        help="stop each sentence once it is recovered (fast: yes, paper: no)",
    )
    add("--seed", type=int, default=0, metavar="N", help="seed of the start (default: 0)")
    add("--init", metavar="PATH", help="start from an encoder's folder, a .npz or a .npy file")
    add("--norm-penalty", type=float, metavar="X", help="weight of a penalty on a vector's length")
    add("--noise", type=float, metavar="X", help="noise on a vector while it is fitted, in logits")
    add_max_tokens_flag(parser, f"{DEFAULT_MAX_TOKENS}, or what the model allows")
    add_strict_flag(parser)
    add_plan_flags(parser, precision=True)


def add_plan_flags(parser: argparse.ArgumentParser, *, precision: bool = False) -> None:
    """What `plan_settings` reads. Only a command that fits has a `precision` to choose."""
    add = parser.add_argument_group("execution plan").add_argument
    add("--batch-size", type=int, metavar="N", help="sentences in a batch (default: by device)")
    add(
        "--plan",
        action="append",
        metavar="NAME=VALUE",
        help="override settings of the plan, as in shard_weights=true,memory=8e9",
    )
    add("--show-plan", action="store_true", help="print the plan on standard error")
    if precision:
        add("--precision", help="of the search: highest, tensorfloat32 or bfloat16")


def plan_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """The plan's overrides."""
    settings: dict[str, Any] = {}
    for part in ",".join(getattr(arguments, "plan", None) or []).split(","):
        name, equals, text = (word.strip() for word in part.partition("="))
        if equals:
            settings[name.replace("-", "_")] = _plain_value(text)
        elif name:
            raise InputError(f"--plan takes NAME=VALUE, not {part!r}")
    flags = {name: getattr(arguments, name, None) for name in ("batch_size", "precision")}
    return settings | {name: value for name, value in flags.items() if value is not None}


def _plain_value(text: str) -> Any:
    try:
        value = json.loads(text.lower().replace("none", "null"))
    except ValueError:
        return text
    return int(value) if isinstance(value, float) and value.is_integer() else value


def load_space(arguments: argparse.Namespace, vectors: "Vectors | None" = None) -> "SentenceSpace":
    """The space of `vectors`, or else the one that the flags name, under the flags' plan."""
    from sentspace_jax.space import load, load_for

    plan = plan_settings(arguments)
    if vectors is None:
        space = load(**space_options(arguments), plan=plan)
    else:
        space = load_for(vectors, arguments.model, plan=plan)
    if arguments.show_plan:
        print(space.plan, file=sys.stderr)
    return space


def add_split_flag(parser: argparse.ArgumentParser) -> None:
    """--split."""
    parser.add_argument(
        "--split", action="store_true", help="cut a text that one vector cannot hold into several"
    )


def add_model_and_vectors_flags(parser: argparse.ArgumentParser, purpose: str) -> None:
    """What `load_space_and_vectors` reads."""
    parser.add_argument(
        "--model", help="a folder or a Hugging Face id (default: the vectors', or wiki-small)"
    )
    parser.add_argument("--vectors", metavar="V.npz", help=purpose)
    add_plan_flags(parser)


def load_space_and_vectors(arguments: argparse.Namespace) -> "tuple[SentenceSpace, Vectors | None]":
    """The vectors' own space, or without vectors the model's."""
    from sentspace_jax.storage.vectors import Vectors

    vectors = None if arguments.vectors is None else Vectors.load(arguments.vectors)
    return load_space(arguments, vectors), vectors


def add_max_tokens_flag(parser: argparse.ArgumentParser, default: int | str) -> None:
    """The length cap. A default in words is left to the library."""
    description = f"length cap (default: {default})"
    value = default if isinstance(default, int) else None
    parser.add_argument("--max-tokens", type=int, default=value, metavar="N", help=description)


def add_strict_flag(parser: argparse.ArgumentParser) -> None:
    """--strict."""
    parser.add_argument(
        "--strict", action="store_true", help="exit with status 1 unless all are recovered"
    )


def space_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `load`."""
    names = "site", "dim", "projection_seed"
    given = {name: value for name, value in vars(arguments).items() if name in names}
    return given | {"model": model_name(arguments)}


def shapes_the_space(arguments: argparse.Namespace) -> bool:
    """Whether any flag of `add_space_flags` was given."""
    return (arguments.site, arguments.dim, arguments.projection_seed) != (None, None, 0)


def encode_options(arguments: argparse.Namespace, space: "SentenceSpace") -> dict[str, Any]:
    """The options of `SentenceSpace.encode`."""
    options = {name: getattr(arguments, name) for name in _ENCODE_OPTIONS}
    init = None if arguments.init is None else _read_start(Path(arguments.init), space)
    return options | {"init": init, "progress": not arguments.quiet}


def _read_start(path: Path, space: "SentenceSpace") -> "Start":
    from sentspace_jax.storage.arrays import is_archive, read_array
    from sentspace_jax.storage.vectors import Vectors

    if not path.is_dir():
        return Vectors.load(path) if is_archive(path) else read_array(path)
    from sentspace_jax import seq2seq

    return seq2seq.load(path, space.model)


def add_host_flags(parser: argparse.ArgumentParser) -> None:
    """What `hosts.join` takes."""
    add = parser.add_argument_group("several hosts", "Run the same command on each.").add_argument
    add("--distributed", action="store_true", help="find the other hosts from Slurm or a TPU pod")
    add("--coordinator", metavar="HOST:PORT", help="or name the address of host 0")
    add("--host-count", type=int, metavar="N", help="with --coordinator: how many hosts")
    add("--host-index", type=int, metavar="I", help="with --coordinator: this host, from 0")


def start_jax(arguments: object) -> bool:
    """Turns on the compilation cache and joins any other hosts. True on the host that reports."""
    import jax

    from sentspace_jax.runtime import hosts
    from sentspace_jax.runtime.compilation_cache import enable_compilation_cache

    enable_compilation_cache()
    place = [getattr(arguments, name, None) for name in ("coordinator", "host_count", "host_index")]
    if getattr(arguments, "distributed", False) or place != [None] * 3:
        hosts.join(*place)
    return jax.process_index() == 0
