"""Runs a sweep from flags, for both `sentspace sweep` and the launchers in `experiments/`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import sentspace_jax as ss
from sentspace_jax.cli.command import values
from sentspace_jax.cli.process import is_leader
from sentspace_jax.errors import InputError, check_choice, needs_extra
from sentspace_jax.storage.files import expand_home, without_absolute_paths
from sentspace_jax.text.reading import TextFile

_Number = TypeVar("_Number", int, float)

THRESHOLDS = "50,80,99"


def numbers(flag: str, kind: type[_Number], texts: Iterable[str]) -> list[_Number]:
    """Converts the entries of a list flag to `kind`. `flag` is its name, for the error message."""
    try:
        return [kind(text) for text in texts]
    except ValueError as error:
        raise InputError(f"--{flag} takes numbers: {error}") from error


def named(flag: str, entries: Iterable[str]) -> dict[str, str]:
    """Reads a list flag of NAME=VALUE entries into a dict. A bare value is its own name."""
    found = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        # A recipe's own options hold equals signs too, but only after a colon.
        if not equals or ":" in name:
            name = value = entry
        if name in found:
            raise InputError(f"--{flag} has {name} twice")
        found[name] = value
    return found


def grid_options(flags: Any) -> dict[str, Any]:
    """Reads the fields of a `Grid` from the flags, except its models, data sets and dims."""
    plain = values(flags, ["inits", "projections", "seed", "max_tokens", "chunk_size"])
    beams = numbers("beams", int, flags.beams)
    return plain | {"recipes": named("recipes", flags.recipes), "beams": beams}


def sweep_and_report(
    flags: Any, models: Mapping[str, str], files: Mapping[str, TextFile], plan: dict[str, Any]
) -> None:
    """Runs a sweep. The first host then writes the report and prints it.

    Args:
        flags: The parsed flags, from argparse or absl.
        models: The folder or id of each model, by the name that it has in the results.
        files: The file of each data set, by the name that it has in the results.
        plan: The settings of the execution plan to override.
    """
    if not flags.output:
        raise InputError("--output needs the name of a folder")
    models = without_absolute_paths(models)
    files = without_absolute_paths(files)
    dims: list[int | None] = [*numbers("dims", int, flags.dims)] or [None]
    options = grid_options(flags)
    thresholds = numbers("thresholds", float, flags.thresholds)
    for kind in flags.controls:
        check_choice("--controls", kind, ("shuffled", "random"))
    # A missing package is reported now, and not after hours of fitting.
    with needs_extra("study", "a sweep"):
        from sentspace_jax.analysis.sweep import report
    from sentspace_jax.analysis.recoverability import check_threshold
    from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep

    for threshold in thresholds:
        check_threshold(threshold)
    datasets = {name: Dataset(file, flags.count) for name, file in files.items()}
    if datasets:
        name, first = next(iter(datasets.items()))
        datasets |= {f"{name} {kind}": replace(first, kind=kind) for kind in flags.controls}
    grid = Grid(models=models, datasets=datasets, dims=dims, **options)
    ss.enable_compilation_cache()
    if flags.sites:
        at_sites: dict[str, Any] = {}
        for name, source in models.items():
            model = ss.load(source, plan=plan).model
            at_sites |= {f"{name} {site}": ss.load(model, site=site).model for site in flags.sites}
        grid = replace(grid, models=at_sites)
    rows = run_sweep(
        grid, flags.output, plan=plan, overwrite=flags.overwrite, progress=flags.progress
    )
    if is_leader():
        print(report.write_report(rows, expand_home(flags.output), thresholds))
