"""Recovered sentences per second, for several methods on one model, decoder and mix of lengths."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sentspace_jax import metrics
from sentspace_jax.analysis.meters import matrix_product_rate, measure
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.analysis.scipy_baseline import fit_with_scipy, least_margin
from sentspace_jax.analysis.stability import survivors
from sentspace_jax.base import LanguageModel
from sentspace_jax.decoding.verdict import gives_text
from sentspace_jax.errors import InputError, check_choice
from sentspace_jax.fitting.recipes import Recipe, make_recipe
from sentspace_jax.solvers.optax_adapter import Adam
from sentspace_jax.space import SentenceSpace
from sentspace_jax.storage.files import PathLike
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text.reading import read_sentences
from sentspace_jax.text.sentences import Sentence, tokenize

# Each is a change to the fast recipe that takes one technique away.
_ABLATIONS: dict[str, Callable[[Recipe, Adam], Recipe]] = {
    "no_shortlist": lambda fast, _: dataclasses.replace(fast, shortlist=0),
    "no_preconditioner": lambda fast, _: dataclasses.replace(fast, precondition=False),
    "no_handicaps": lambda fast, _: dataclasses.replace(fast, handicap=0.0),
    "no_margin": lambda fast, _: make_recipe(fast, objective="likelihood"),
    "no_polyak": lambda fast, adam: make_recipe(fast, solver=adam),
    "no_batching": lambda fast, _: fast,
}
METHODS = ("scipy", "adam", "paper", "cg_margin", "fast", *_ABLATIONS)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BenchmarkSettings:
    """See `experiments/benchmark.py` for each field."""

    beam: int = 1
    steps: int | None = None
    early_stop: bool = True
    cg_evaluations: int = 2000
    adam_evaluations: int = 300
    seed: int = 0
    short_tokens: int = 64
    stability: bool = False


class Method(NamedTuple):
    """A name, the size of its subsample, and Adam's rate where it has one."""

    name: str
    sample: int | None = None
    rate: float = Adam().learning_rate

    @classmethod
    def parse(cls, text: str) -> "Method":
        """Reads NAME[@RATE][:SAMPLE], as in `adam@0.2:100`."""
        rest, _, sample = text.partition(":")
        name, _, rate = rest.partition("@")
        check_choice("method", name, METHODS)
        try:
            method = cls(name, int(sample) if sample else None, float(rate or cls(name).rate))
        except ValueError as error:
            raise InputError(f"a method is NAME[@RATE][:SAMPLE], not {text!r}") from error
        if not method.rate > 0 or (sample and int(sample) < 1):
            raise InputError(f"the rate and the sample must be positive in {text!r}")
        return method


class _Fits(NamedTuple):
    z: np.ndarray
    recovered: np.ndarray
    evaluations: np.ndarray


def first_sentences(
    space: SentenceSpace, files: Sequence[PathLike], count: int, least: int, most: int
) -> list[str]:
    """From each file, the first `count` sentences of `least` to `most` tokens."""
    texts = []
    for file in files:
        sentences = tokenize(space.model, read_sentences(file))
        texts += [one.text for one in sentences if least <= len(one.ids) <= most][:count]
    if not texts:
        raise InputError(f"no sentence has from {least} to {most} tokens")
    return texts


def same_mix_of_lengths(lengths: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A random subsample: one index from each of `size` equal bands of length."""
    random = np.random.RandomState(seed)
    bands = np.array_split(np.argsort(lengths, kind="stable"), min(size, len(lengths)))
    return np.sort([random.choice(band) for band in bands])


def run_benchmark(
    new_space: Callable[[], SentenceSpace],
    texts: Sequence[str],
    methods: Sequence[Method],
    settings: BenchmarkSettings,
) -> Iterator[dict[str, Any]]:
    """Yields one row of figures for each method.

    A method first runs one evaluation, which compiles it. The timed run then gets a new space, so
    that it pays for its own preconditioner. Time spent on failures and on decoding counts.
    """
    machine_rate = matrix_product_rate()
    every_length = np.array([len(one.ids) for one in tokenize(new_space().model, texts)])
    for method in methods:
        chosen = same_mix_of_lengths(every_length, method.sample or len(texts), settings.seed)
        space, lengths = new_space(), every_length[chosen]
        recipe = _recipe(method, settings, space.model)
        sentences = tokenize(space.model, [texts[index] for index in chosen])
        with measure() as warm_up:
            _fit(
                new_space(), sentences, method, dataclasses.replace(recipe, evaluations=1), settings
            )
        with measure() as usage:
            fits = _fit(space, sentences, method, recipe, settings)
        found = space.search(fits.z, beam=settings.beam)
        pairs = list(zip(sentences, found, strict=True))
        confirmed = fits.recovered & [gives_text(one, s.text) for s, one in pairs]
        positions = (lengths + 1) @ fits.evaluations.astype(float)
        operations = positions * operations_per_position(space.model.network, recipe)
        short = lengths <= settings.short_tokens
        row = {
            "method": method.name,
            "sentences": len(sentences),
            "mean_tokens": float(lengths.mean()),
            "recovered": int(confirmed.sum()),
            "short_sentences": int(short.sum()),
            "short_recovered": int(confirmed[short].sum()),
            "bleu": float(np.mean([metrics.bleu(s.ids, one.ids) for s, one in pairs])),
            "seconds": usage.seconds,
            "recovered_per_second": float(confirmed.sum() / usage.seconds),
            "mean_evaluations": float(fits.evaluations.mean()),
            "median_evaluations": float(np.median(fits.evaluations)),
            "compile_seconds": warm_up.compile_seconds,
            "compile_seconds_in_timed_run": usage.compile_seconds,
            "peak_megabytes": usage.peak_bytes / 1e6,
            "machine_gigaflops": machine_rate / 1e9,
            "share_of_machine_rate": operations / usage.seconds / machine_rate,
        }
        if isinstance(recipe.solver, Adam):
            row["rate"] = method.rate
        if settings.stability and method.name == "fast" and isinstance(fits, Vectors):
            row["survivors"] = survivors(fits)
        yield row


def _recipe(method: Method, settings: BenchmarkSettings, model: LanguageModel) -> Recipe:
    shared: dict[str, Any] = {"beam": settings.beam, "early_stop": settings.early_stop}
    adam = Adam(method.rate)
    fast = make_recipe("fast", steps=settings.steps, model=model, **shared)
    if method.name == "fast":
        return fast
    if method.name in _ABLATIONS:
        return _ABLATIONS[method.name](fast, adam)
    # Giving up on its few hopeless sentences sooner only raises Adam's speed.
    most = settings.adam_evaluations if method.name == "adam" else settings.cg_evaluations
    cap = most if settings.steps is None else None
    shared["steps"] = cap or settings.steps
    if method.name == "cg_margin":
        return dataclasses.replace(make_recipe("fast", solver="cg", **shared), evaluations=cap)
    recipe = make_recipe("paper", solver=adam if method.name == "adam" else None, **shared)
    # The baselines stop at the first vector that decodes, without the fast recipe's safe margin.
    return dataclasses.replace(recipe, safe_margin=least_margin(settings.beam), evaluations=cap)


def _fit(
    space: SentenceSpace,
    sentences: Sequence[Sentence],
    method: Method,
    recipe: Recipe,
    settings: BenchmarkSettings,
) -> Vectors | _Fits:
    if method.name != "scipy":
        batch_size = 1 if method.name == "no_batching" else None
        texts = [one.text for one in sentences]
        return space.encode(texts, recipe=recipe, seed=settings.seed, batch_size=batch_size)
    fits = [
        fit_with_scipy(
            space,
            sentence,
            beam=recipe.beam,
            steps=recipe.steps,
            most_evaluations=recipe.evaluations or np.inf,
            early_stop=recipe.early_stop,
            seed=settings.seed,
        )
        for sentence in sentences
    ]
    return _Fits(*map(np.array, zip(*fits, strict=True)))


def format_table(rows: Sequence[dict[str, Any]]) -> str:
    """Markdown, with each method's speed also as a multiple of the first row's."""
    first = rows[0]["recovered_per_second"]
    lines = [
        "| Method | Recovered | BLEU | Per s | Ratio | Evaluations | Compile | Memory | Share |",
        "|---" * 9 + "|",
    ]
    for row in rows:
        speed = row["recovered_per_second"]
        cells = [
            row["method"] + (f"@{row['rate']}" if "rate" in row else ""),
            f"{row['recovered']} of {row['sentences']}",
            f"{row['bleu']:.1f}",
            f"{speed:.3g}",
            f"{speed / first:.1f}" if first else "",
            f"{row['mean_evaluations']:.0f}",
            f"{row['compile_seconds']:.0f} s",
            f"{row['peak_megabytes']:.0f} MB",
            f"{row['share_of_machine_rate']:.0%}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
