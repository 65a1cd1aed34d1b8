"""Each of the paper's experiments: it makes what it needs, and writes aggregate tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from sentspace_jax.analysis.recoverability import check_threshold, effective_dimensions, summarize
from sentspace_jax.analysis.study.tables import Tables, write_tables
from sentspace_jax.analysis.study.workspace import ModelName, Workspace, training_record
from sentspace_jax.analysis.sweep import Dataset, Grid, run_sweep
from sentspace_jax.analysis.sweep.chunks import Row
from sentspace_jax.corpus.folder import original_name
from sentspace_jax.errors import InputError
from sentspace_jax.space import load
from sentspace_jax.storage.files import PathLike
from sentspace_jax.text.reading import digest_files, iter_sentences
from sentspace_jax.text.subsets import reservoir_sample

IN_DOMAIN = "in-domain"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """The runs of one experiment.

    Attributes:
      dims: for each model's `ModelName`, its dims.
      count: sentences from each data set.
      grid: the other fields of `Grid`.
      length_step: the width of a bin of sentence lengths.
    """

    dims: Mapping[str, Sequence[int | None]]
    count: int = 100
    grid: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    length_step: int = 10


def perplexity(workspace: Workspace, names: Sequence[str], most_sentences: int) -> Tables:
    """Table 1: dev and test perplexity by model and corpus size."""
    models, corpus = workspace.models(names), workspace.prepare()
    texts = {
        part: reservoir_sample(iter_sentences(corpus.original(part)), most_sentences, 0)[0]
        for part in ("dev", "test")
        if corpus.record["counts"][part]["sentences"]
    }
    lines = []
    for name, path in models.items():
        line = _describe_model(name, path)
        for part, chosen in texts.items():
            scores = load(path).score([one.text for one in chosen], progress=workspace.progress)
            line |= {
                f"{part}_sentences": len(chosen),
                f"{part}_perplexity": scores.total_perplexity,
            }
        lines.append(line)
    return _publish(workspace, "perplexity", {"summary": pd.DataFrame(lines)})


def recoverability(workspace: Workspace, design: Design, thresholds: Sequence[float]) -> Tables:
    """Figure 2: recovery by model, dim and sentence length, and the effective dimensions."""
    for threshold in thresholds:
        check_threshold(threshold)
    rows, tables = _sweep(workspace, "recoverability", design)
    tables["effective_dimension"] = effective_dimensions(rows, [None, *thresholds])
    return _publish(workspace, "recoverability", tables)


def beam_width(workspace: Workspace, design: Design) -> Tables:
    """Table 2: the same fits, decoded at several widths."""
    return _publish(workspace, "beam_width", _sweep(workspace, "beam_width", design)[1])


def optimizers(
    workspace: Workspace,
    design: Design,
    evaluations: int,
    rates: Sequence[float],
    tuning_count: int,
) -> Tables:
    """CG against Adam, at the paper's rate and at the best of `rates`, with equal evaluations.

    The rate is chosen for each model and dim on sentences of the other held-out part. The
    design's own recipes run beside them.
    """

    def capped(options: str) -> str:
        return f"paper:steps={evaluations}:evaluations={evaluations}{options}"

    candidates = {f"{rate:g}": capped(f":solver=adam:rate={rate}") for rate in rates}
    other = "test" if workspace.in_domain == "dev" else "dev"
    trial = _with_grid(design, recipes=candidates, inits=1, projections=1)
    tuning = {other: _held_out(workspace, tuning_count, part=other)}
    tried = _sweep(workspace, "optimizers-tuning", trial, tuning)[1]["summary"]
    # Where BLEU ties, as it does at 100, the smaller rate is the safer.
    ranked = tried.assign(rate=tried["recipe"].astype(float)).sort_values(
        ["bleu", "rate"], ascending=[False, True]
    )
    summaries = []
    for best in ranked.drop_duplicates(["model", "dim"]).sort_index().to_dict("records"):
        model, dim = best["model"], best["dim"]
        recipes = {
            "cg": capped(""),
            "adam 1e-4": capped(":solver=adam:rate=1e-4"),
            "adam tuned": candidates[best["recipe"]],
            **design.grid.get("recipes", {}),
        }
        cell = _with_grid(dataclasses.replace(design, dims={model: [dim]}), recipes=recipes)
        name = f"optimizers-{model.replace(':', '-')}-{dim}"
        summaries.append(
            _sweep(workspace, name, cell)[1]["summary"].assign(tuned_rate=best["rate"])
        )
    return _publish(workspace, "optimizers", {"summary": pd.concat(summaries), "tuning": tried})


def domains(workspace: Workspace, design: Design, others: Mapping[str, PathLike]) -> Tables:
    """Figure 3: other domains, shuffled words and random tokens, beside in-domain text."""
    if taken := others.keys() & {IN_DOMAIN, "shuffled", "random"}:
        raise InputError(f"the name {min(taken)} is taken by one of the study's own data sets")
    digest_files(list(others.values()))
    datasets = {
        IN_DOMAIN: _held_out(workspace, design.count),
        **{name: Dataset(path, design.count) for name, path in others.items()},
        **{kind: _held_out(workspace, design.count, kind) for kind in ("shuffled", "random")},
    }
    return _publish(workspace, "domains", _sweep(workspace, "domains", design, datasets)[1])


def training_progress(workspace: Workspace, design: Design) -> Tables:
    """Recovery as training proceeds. The snapshot at 0% is the untrained control."""
    for name in design.dims:
        if ModelName.parse(name).percent != 100:
            raise InputError(f"give the finished model, not {name}: every snapshot is measured")
    dims = {
        name if percent == 100 else f"{name}:{percent}%": dims
        for name, dims in design.dims.items()
        for percent in (*sorted(workspace.snapshots), 100)
    }
    tables = _sweep(workspace, "training_progress", dataclasses.replace(design, dims=dims))[1]
    return _publish(workspace, "training_progress", tables)


def _held_out(
    workspace: Workspace, count: int, kind: str = "text", part: str | None = None
) -> Dataset:
    path = workspace.corpus_folder / original_name(part or workspace.in_domain)
    return Dataset(path, count, kind)


def _with_grid(design: Design, **changes: Any) -> Design:
    return dataclasses.replace(design, grid={**design.grid, **changes})


def _sweep(
    workspace: Workspace, name: str, design: Design, datasets: Mapping[str, Dataset] | None = None
) -> tuple[list[Row], Tables]:
    """A sweep's rows, with their summary and their summary by length."""
    # Made before the models are, so that a bad setting costs no training.
    grid = Grid(
        models={model: model for model in design.dims},
        dims=design.dims,
        datasets=datasets or {IN_DOMAIN: _held_out(workspace, design.count)},
        **{"max_tokens": workspace.preparation.max_tokens, **design.grid},
    )
    workspace.check_dims(design.dims)
    workspace.prepare()
    digest_files([dataset.path for dataset in grid.datasets.values()])  # refuses an empty part
    models = workspace.models(list(design.dims))
    rows = run_sweep(
        dataclasses.replace(grid, models=models),
        workspace.folder / "sweeps" / name,
        store=workspace.folder / "chunks",
        progress=workspace.progress,
    )
    described = pd.DataFrame([_describe_model(*entry) for entry in models.items()])
    summary = summarize(rows).merge(described, on="model")
    summary["fitted_by"] = summary["recipe"].map(dict(grid.recipes))
    return rows, {"summary": summary, "lengths": summarize(rows, length_step=design.length_step)}


def _describe_model(name: str, path: Path) -> dict[str, Any]:
    record = training_record(path)
    return {
        "model": name,
        "units": record["units"],
        "own_dim": 2 * record["units"] * record["layers"],
        "training_sentences": record["sentences"],
        "training_percent": ModelName.parse(name).percent,
        "dev_perplexity": record["dev_perplexity"],
    }


def _publish(workspace: Workspace, experiment: str, tables: Tables) -> Tables:
    if jax.process_index() == 0:
        write_tables(workspace.folder / "results", experiment, tables)
    return tables
