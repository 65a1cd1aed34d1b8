"""Recovered sentences per second, by method. docs/results/speed.md has the method."""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import launching
import numpy as np
from absl import flags
from launching import FLAGS
from scipy_baseline import BaselineFit, fit_with_scipy
from tabulate import tabulate

import sentspace_jax as ss
from sentspace_jax import metrics
from sentspace_jax.analysis.meters import matrix_product_rate, measure
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.base import LanguageModel
from sentspace_jax.decoding.verdict import gives_text
from sentspace_jax.errors import InputError, check_choice, needs_extra
from sentspace_jax.limits import DEFAULT_MAX_TOKENS
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.records import write_json
from sentspace_jax.text.sentences import Sentence, tokenize

# The fast recipe, and the changes to it that each take one technique away.
_FAST = {
    "fast": lambda fast, _: fast,
    "no_shortlist": lambda fast, _: replace(fast, shortlist=0),
    "no_preconditioner": lambda fast, _: replace(fast, precondition=False),
    "no_logit_bias": lambda fast, _: replace(fast, logit_bias=0.0),
    "no_margin": lambda fast, _: ss.make_recipe(fast, objective="likelihood"),
    "no_surrogate": lambda fast, _: replace(
        fast, logit_scale=1.0, softening=0.0, normalization=0.0
    ),
    "no_annealing": lambda fast, _: replace(fast, solver=fast.solver.replace(annealing=0.0)),
    "no_polyak": lambda fast, adam: ss.make_recipe(fast, solver=adam),
    "no_batching": lambda fast, _: fast,
    "padded": lambda fast, _: fast,
}
METHODS = "scipy", "adam", "torch", "paper", "cg_margin", *_FAST
_PADDED = {"packing": False, "skip_padding": False}
_COLUMNS = "method", "sentence", "tokens", "recovered", "evaluations"
_SETTINGS = "beam steps early_stop cg_evaluations adam_evaluations seed short_tokens stability"


class Method(NamedTuple):
    """A name, the size of its subsample, and Adam's rate where it has one."""

    name: str
    sample: int | None
    rate: float

    @classmethod
    def parse(cls, text: str) -> "Method":
        """Reads NAME[@RATE][:SAMPLE], as in `adam@0.2:100`."""
        rest, _, size = text.partition(":")
        name, _, rate = rest.partition("@")
        check_choice("method", name, METHODS)
        try:
            method = cls(name, int(size) if size else None, float(rate or ss.Adam().learning_rate))
        except ValueError as error:
            raise InputError(f"a method is NAME[@RATE][:SAMPLE], not {text!r}") from error
        if not method.rate > 0 or (size and int(size) < 1):
            raise InputError(f"the rate and the sample must be positive in {text!r}")
        return method

    def recipe(self, model: LanguageModel) -> ss.Recipe:
        """What it fits with, under the flags' caps."""
        shared = {"beam": FLAGS.beam, "early_stop": FLAGS.early_stop, "steps": FLAGS.steps}
        adam = ss.Adam(self.rate)
        if self.name in _FAST:
            return _FAST[self.name](ss.make_recipe("fast", model=model, **shared), adam)
        cap, uses_adam = None, self.name in ("adam", "torch")
        if FLAGS.steps is None:
            # Giving up on its few hopeless sentences sooner only raises Adam's speed.
            cap = FLAGS.adam_evaluations if uses_adam else FLAGS.cg_evaluations
            shared["steps"] = cap
        if self.name == "cg_margin":
            return replace(ss.make_recipe("fast", solver="cg", **shared), evaluations=cap)
        recipe = ss.make_recipe("paper", solver=adam if uses_adam else None, **shared)
        # Baselines stop at the first z that decodes, and a beam can recover a token that loses.
        return replace(recipe, safe_margin=0.0 if FLAGS.beam == 1 else -1.0, evaluations=cap)

    def fit(
        self, space: ss.SentenceSpace, sentences: list[Sentence], recipe: ss.Recipe
    ) -> ss.Vectors | BaselineFit:
        """The work that is timed. The `space` must not preprocess, as the sentences have been."""
        if self.name == "scipy":
            fits = [fit_with_scipy(space, one, recipe, FLAGS.seed) for one in sentences]
            return BaselineFit(*map(np.array, zip(*fits, strict=True)))
        if self.name == "torch":
            with needs_extra("reference", "the torch baseline"):
                from torch_baseline import fit_with_torch
            return fit_with_torch(space, sentences, recipe, FLAGS.seed, FLAGS.torch_batch_size)
        space = space.with_plan(**_PADDED) if self.name == "padded" else space
        texts, size = [one.text for one in sentences], 1 if self.name == "no_batching" else None
        return space.encode(texts, recipe=recipe, seed=FLAGS.seed, batch_size=size)


def same_mix_of_lengths(lengths: np.ndarray, size: int, seed: int) -> np.ndarray:
    """A stratified sample: one random index from each of `size` equal bands of length."""
    random = np.random.RandomState(seed)
    bands = np.array_split(np.argsort(lengths, kind="stable"), min(size, len(lengths)))
    return np.sort([random.choice(band) for band in bands])


def time_method(
    method: Method, model: LanguageModel, pool: list[Sentence], machine_rate: float
) -> tuple[dict[str, Any], list[Any]]:
    """Sentences that decode, over all the seconds of fitting: failures and early stops count.

    A run of one evaluation compiles first. The timed run gets a new space, so that it pays for any
    preconditioner that must be measured. Also returns each sentence's `_COLUMNS`.
    """
    lengths = np.array([len(one.ids) for one in pool])
    chosen = same_mix_of_lengths(lengths, method.sample or len(pool), FLAGS.seed)
    sentences, lengths = [pool[index] for index in chosen], lengths[chosen]
    space, recipe = ss.load(model, dim=FLAGS.dim), method.recipe(model)
    with measure() as warm_up:
        method.fit(ss.load(model, dim=FLAGS.dim), sentences, replace(recipe, evaluations=1))
    with measure() as usage:
        fits = method.fit(space, sentences, recipe)

    pairs = list(zip(sentences, space.search(fits.z, beam=FLAGS.beam), strict=True))
    confirmed = fits.recovered & [gives_text(found, one.text) for one, found in pairs]
    positions = (lengths + 1) @ fits.evaluations.astype(float)
    operations = positions * operations_per_position(model.network, recipe)
    short = lengths <= FLAGS.short_tokens
    row = {
        "method": method.name,
        "sentences": len(sentences),
        "mean_tokens": float(lengths.mean()),
        "recovered": int(confirmed.sum()),
        "short_sentences": int(short.sum()),
        "short_recovered": int(confirmed[short].sum()),
        "bleu": float(np.mean([metrics.bleu(one.ids, found.ids) for one, found in pairs])),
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
    if isinstance(recipe.solver, ss.Adam):
        row["rate"] = method.rate
    if FLAGS.stability and method.name == "fast" and isinstance(fits, ss.Vectors):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
            row["survivors"] = new_process.submit(survivors, fits[fits.recovered]).result()
    columns = chosen, lengths, confirmed.astype(int), fits.evaluations
    return row, [(method.name, *one) for one in zip(*columns, strict=True)]


def survivors(vectors: ss.Vectors) -> dict[str, int]:
    """How many still decode: each alone, in shuffled batches, and rounded to float16."""
    space = ss.load_for(vectors)

    def count(chosen: ss.Vectors) -> int:
        return space.verify(chosen).count(ss.Status.RECOVERED)

    return {
        "alone": sum(count(vectors[row]) for row in range(len(vectors))),
        "shuffled": count(vectors[np.random.RandomState(0).permutation(len(vectors))]),
        "float16": count(replace(vectors, z=vectors.z.astype(np.float16))),
    }


def table_cells(row: dict[str, Any], baseline_speed: float) -> dict[str, str]:
    """What the printed table shows of a row."""
    speed = row["recovered_per_second"]
    return {
        "Method": row["method"] + (f"@{row['rate']}" if "rate" in row else ""),
        "Recovered": f"{row['recovered']} of {row['sentences']}",
        "BLEU": f"{row['bleu']:.1f}",
        "Per s": f"{speed:.3g}",
        "Ratio": f"{speed / baseline_speed:.1f}" if baseline_speed else "",
        "Evaluations": f"{row['mean_evaluations']:.0f}",
        "Compile": f"{row['compile_seconds']:.0f} s",
        "Memory": f"{row['peak_megabytes']:.0f} MB",
        "Share": f"{row['share_of_machine_rate']:.0%}",
    }


def run() -> None:
    for path, suffix in ((FLAGS.output, ".json"), (FLAGS.rows, ".csv")):
        if path:
            launching.check_output(path, suffix, inputs=FLAGS.files)
    methods = [Method.parse(text) for text in FLAGS.methods]
    model, pool = ss.load(FLAGS.model, site=FLAGS.site).model, []
    least, most = FLAGS.min_tokens, FLAGS.max_tokens
    for file in FLAGS.files:
        sentences = tokenize(model, ss.read_sentences(launching.text_file(file)))
        pool += [one for one in sentences if least <= len(one.ids) <= most][: FLAGS.count]
    if not pool:
        raise InputError(f"no sentence has from {least} to {most} tokens")
    # The pool is preprocessed already, and a second pass of Moses would split "'s" again.
    model = replace(model, preprocess=str)

    settings = {name: FLAGS[name].value for name in _SETTINGS.split()}
    machine_rate, raw = matrix_product_rate(), [_COLUMNS]
    rows: list[dict[str, Any]] = []
    for method in methods:
        row, fits = time_method(method, model, pool, machine_rate)
        rows, raw = [*rows, row], raw + fits
        if FLAGS.rows:
            with atomic_write(FLAGS.rows) as written:
                written.writelines(f"{','.join(map(str, one))}\n".encode() for one in raw)
        print(json.dumps(rows[-1]), file=sys.stderr, flush=True)
        if FLAGS.output:
            write_json(FLAGS.output, {"settings": settings, "rows": rows})
    cells = [table_cells(row, rows[0]["recovered_per_second"]) for row in rows]
    print(tabulate(cells, headers="keys", tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    flags.DEFINE_list("files", None, "Text files with one sentence a line.", required=True)
    flags.DEFINE_integer("count", 500, "Sentences from the start of each file.", lower_bound=1)
    flags.DEFINE_integer("min_tokens", 0, "Pass over shorter sentences.")
    flags.DEFINE_integer("max_tokens", DEFAULT_MAX_TOKENS, "Pass over longer sentences.")
    syntax = f"Each is NAME[@ADAM_RATE][:SUBSAMPLE]. Names: {', '.join(METHODS)}."
    flags.DEFINE_list("methods", "scipy:24,adam@0.15:120,paper:24,fast", syntax)
    flags.DEFINE_string("model", "wiki-small", "Bundled, a folder or a Hugging Face id.")
    flags.DEFINE_string("site", None, "For a transformer; by default its middle block.")
    flags.DEFINE_integer("dim", None, "Size of a vector; by default the model's own.")
    flags.DEFINE_integer("beam", 1, "Beam width, for every method.")
    flags.DEFINE_integer("cg_evaluations", 2000, "CG's cap for a sentence.", lower_bound=1)
    flags.DEFINE_integer("adam_evaluations", 300, "Adam's cap for a sentence.", lower_bound=1)
    flags.DEFINE_integer("steps", None, "One cap on iterations, instead of each method's own.")
    flags.DEFINE_bool("early_stop", True, "Stop each sentence once it is recovered.")
    flags.DEFINE_integer("short_tokens", 64, "Also count recovery among sentences up to this long.")
    flags.DEFINE_bool("stability", False, "Decode the fast recipe's vectors in a new process too.")
    flags.DEFINE_integer("seed", 0, "Seed of the starts and the subsamples.")
    flags.DEFINE_string("output", None, "A JSON file for all figures, rewritten after each method.")
    flags.DEFINE_string("rows", None, "A CSV file with a row for each fit, without its text.")
    flags.DEFINE_integer("torch_batch_size", 8, "Of the torch baseline.", lower_bound=1)
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
