"""Measures how many sentences each method of fitting recovers in a second.

The methods are the `fast` recipe, that recipe with one technique taken away, and baselines such as
the paper's own procedure. docs/results/speed.md describes them. The launcher prints a table, and
can save the figures (--output) and a row for each fit (--rows).
"""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from absl import flags
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax import metrics
from sentspace_jax.analysis.meters import matrix_product_rate, measure
from sentspace_jax.analysis.operations import operations_per_position
from sentspace_jax.base import LanguageModel
from sentspace_jax.decoding.verdict import gives_back
from sentspace_jax.errors import InputError, check_choice, needs_extra
from sentspace_jax.limits import DEFAULT_MAX_TOKENS
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.storage.records import write_json
from sentspace_jax.text.examples import Example
from sentspace_jax.text.sentences import tokenize
from speed.scipy_baseline import BaselineFit, fit_with_scipy

# The fast recipe and its ablations. Each entry makes a recipe from the fast recipe and an Adam
# solver. The last two keep the recipe, and `Method.fit` changes how it is run.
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
_RECORDED_FLAGS = (
    "beam",
    "steps",
    "early_stop",
    "cg_evaluations",
    "adam_evaluations",
    "seed",
    "short_tokens",
    "stability",
)


class Method(NamedTuple):
    """One entry of --methods.

    Attributes:
        name: One of `METHODS`.
        sample: The number of sentences that the method is timed on, or None for all of them.
        rate: The learning rate, which only methods that use Adam read.
    """

    name: str
    sample: int | None
    rate: float

    @classmethod
    def parse(cls, text: str) -> "Method":
        """Parses NAME[@RATE][:SAMPLE], as in `adam@0.2:100`."""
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
        """Returns the recipe that the method fits with, under the caps that the flags set."""
        shared = {"beam": FLAGS.beam, "early_stop": FLAGS.early_stop, "steps": FLAGS.steps}
        adam = ss.Adam(self.rate)
        if self.name in _FAST:
            return _FAST[self.name](ss.make_recipe("fast", model=model, **shared), adam)
        uses_adam = self.name in ("adam", "torch")
        cap = None
        if FLAGS.steps is None:
            # Adam's lower cap is in its favour: it gives up sooner on its few hopeless sentences.
            cap = FLAGS.adam_evaluations if uses_adam else FLAGS.cg_evaluations
            shared["steps"] = cap
        if self.name == "cg_margin":
            return replace(ss.make_recipe("fast", solver="cg", **shared), evaluations=cap)
        recipe = ss.make_recipe("paper", solver=adam if uses_adam else None, **shared)
        # Baselines stop at the first z that decodes. A wider beam can recover a token that is not
        # the most likely one, so there the decoder is also tried at a negative margin.
        return replace(recipe, safe_margin=0.0 if FLAGS.beam == 1 else -1.0, evaluations=cap)

    def fit(
        self, space: ss.SentenceSpace, sentences: list[Example], recipe: ss.Recipe
    ) -> ss.Vectors | BaselineFit:
        """Fits the sentences, which is the work that is timed.

        The sentences are preprocessed already, so `space` must not preprocess them again.
        """
        if self.name == "scipy":
            fits = [fit_with_scipy(space, sentence, recipe, FLAGS.seed) for sentence in sentences]
            return BaselineFit(*map(np.array, zip(*fits, strict=True)))
        if self.name == "torch":
            with needs_extra("reference", "the torch baseline"):
                from speed.torch_baseline import fit_with_torch
            return fit_with_torch(space, sentences, recipe, FLAGS.seed, FLAGS.torch_batch_size)
        if self.name == "padded":
            space = space.with_plan(**_PADDED)
        texts = [sentence.text for sentence in sentences]
        batch_size = 1 if self.name == "no_batching" else None
        return space.encode(texts, recipe=recipe, seed=FLAGS.seed, batch_size=batch_size)


def same_mix_of_lengths(lengths: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Draws a sample that is stratified by length.

    Args:
        lengths: The length of each sentence, [N].
        size: The size of the sample. The sentences are sorted into this many equal bands of length.
        seed: The seed of the draw.

    Returns:
        The index of one random sentence from each band, in ascending order, [min(size, N)].
    """
    random = np.random.RandomState(seed)
    bands = np.array_split(np.argsort(lengths, kind="stable"), min(size, len(lengths)))
    return np.sort([random.choice(band) for band in bands])


def time_method(
    method: Method, model: LanguageModel, pool: list[Example], machine_rate: float
) -> tuple[dict[str, Any], list[Any]]:
    """Times one method, and confirms its results by decoding them.

    The speed is the number of recovered sentences, divided by all the seconds of fitting, including
    those spent on failures. A run of one evaluation comes first, so that compiling is not timed.
    The timed run gets a new space, so that it pays for any preconditioner that must be measured.

    Args:
        method: The method to time.
        model: The language model, which must not preprocess its input.
        pool: The sentences from which the method's sample is drawn.
        machine_rate: The machine's floating-point operations a second in matrix products.

    Returns:
        The method's figures, and a tuple of `_COLUMNS` for each sentence.
    """
    lengths = np.array([len(sentence.ids) for sentence in pool])
    chosen = same_mix_of_lengths(lengths, method.sample or len(pool), FLAGS.seed)
    sentences = [pool[index] for index in chosen]
    lengths = lengths[chosen]
    space = ss.load(model, dim=FLAGS.dim)
    recipe = method.recipe(model)
    with measure() as warm_up:
        method.fit(ss.load(model, dim=FLAGS.dim), sentences, replace(recipe, evaluations=1))
    with measure() as usage:
        fits = method.fit(space, sentences, recipe)

    pairs = list(zip(sentences, space.search(fits.z, beam=FLAGS.beam), strict=True))
    confirmed = fits.recovered & [
        gives_back(found, sentence, space.model.tokenizer) for sentence, found in pairs
    ]
    bleu_scores = [metrics.bleu(sentence.ids, found.ids) for sentence, found in pairs]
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
        "bleu": float(np.mean(bleu_scores)),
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
    return row, [(method.name, *cells) for cells in zip(*columns, strict=True)]


def survivors(vectors: ss.Vectors) -> dict[str, int]:
    """Counts the vectors that still decode alone, in shuffled batches, and rounded to float16."""
    space = ss.load_for(vectors)

    def count(chosen: ss.Vectors) -> int:
        return space.verify(chosen).count(ss.Status.RECOVERED)

    return {
        "alone": sum(count(vectors[row]) for row in range(len(vectors))),
        "shuffled": count(vectors[np.random.RandomState(0).permutation(len(vectors))]),
        "float16": count(replace(vectors, z=vectors.z.astype(np.float16))),
    }


def table_cells(row: dict[str, Any], baseline_speed: float) -> dict[str, str]:
    """Formats a method's figures for the printed table, with its speed relative to the baseline."""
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
    """Times each of --methods in turn, saving after each one, and prints the table."""
    for path, suffix in ((FLAGS.output, ".json"), (FLAGS.rows, ".csv")):
        if path:
            launching.check_output(path, suffix, inputs=FLAGS.files)
    methods = [Method.parse(text) for text in FLAGS.methods]
    model = ss.load(FLAGS.model, site=FLAGS.site).model
    pool = []
    for file in FLAGS.files:
        sentences = tokenize(model, ss.read_sentences(launching.text_file(file)))
        within_bounds = [
            sentence
            for sentence in sentences
            if FLAGS.min_tokens <= len(sentence.ids) <= FLAGS.max_tokens
        ]
        pool += within_bounds[: FLAGS.count]
    if not pool:
        raise InputError(f"no sentence has from {FLAGS.min_tokens} to {FLAGS.max_tokens} tokens")
    # The pool is preprocessed already, and a second pass of Moses would split "'s" again.
    model = replace(model, preprocess=str)

    settings = {name: FLAGS[name].value for name in _RECORDED_FLAGS}
    machine_rate = matrix_product_rate()
    fit_rows = [_COLUMNS]
    rows: list[dict[str, Any]] = []
    for method in methods:
        row, fits = time_method(method, model, pool, machine_rate)
        rows.append(row)
        fit_rows += fits
        if FLAGS.rows:
            with atomic_write(FLAGS.rows) as written:
                written.writelines(f"{','.join(map(str, fit))}\n".encode() for fit in fit_rows)
        print(json.dumps(row), file=sys.stderr, flush=True)
        if FLAGS.output:
            write_json(FLAGS.output, {"settings": settings, "rows": rows})
    cells = [table_cells(row, rows[0]["recovered_per_second"]) for row in rows]
    print(tabulate(cells, headers="keys", tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    flags.DEFINE_list("files", None, "Text files with one sentence a line.", required=True)
    flags.DEFINE_integer(
        "count", 500, "The number of sentences taken from the start of each file.", lower_bound=1
    )
    flags.DEFINE_integer("min_tokens", 0, "Skip sentences with fewer tokens than this.")
    flags.DEFINE_integer(
        "max_tokens", DEFAULT_MAX_TOKENS, "Skip sentences with more tokens than this."
    )
    flags.DEFINE_list(
        "methods",
        "scipy:24,adam@0.15:120,paper:24,fast",
        "The methods to time, each as NAME[@ADAM_RATE][:SAMPLE_SIZE]. Ratios are to the first "
        f"method. The names are {', '.join(METHODS)}.",
    )
    flags.DEFINE_string(
        "model", "wiki-small", "A bundled model's name, a folder or a Hugging Face id."
    )
    flags.DEFINE_string(
        "site", None, "For a transformer: where the vector enters, as for `sentspace encode`."
    )
    flags.DEFINE_integer("dim", None, "The size of the vector z; by default the model's own size.")
    flags.DEFINE_integer("beam", 1, "The beam width, which is the same for every method.")
    flags.DEFINE_integer(
        "cg_evaluations",
        2000,
        "The most forward and backward passes for a sentence under conjugate gradients.",
        lower_bound=1,
    )
    flags.DEFINE_integer(
        "adam_evaluations",
        300,
        "The most forward and backward passes for a sentence under the adam and torch methods.",
        lower_bound=1,
    )
    flags.DEFINE_integer(
        "steps",
        None,
        "A cap on the iterations of every method, which replaces each method's own cap.",
    )
    flags.DEFINE_bool("early_stop", True, "Stop fitting a sentence as soon as it is recovered.")
    flags.DEFINE_integer(
        "short_tokens", 64, "Also report recovery among the sentences of at most this many tokens."
    )
    flags.DEFINE_bool(
        "stability",
        False,
        "Also check that the vectors of the method `fast` decode in a new process.",
    )
    flags.DEFINE_integer("seed", 0, "The seed of the fits' starts and of the samples.")
    flags.DEFINE_string("output", None, "A JSON file for all figures, rewritten after each method.")
    flags.DEFINE_string("rows", None, "A CSV file that gets a row for each fit, without its text.")
    flags.DEFINE_integer(
        "torch_batch_size", 8, "The batch size of the torch method.", lower_bound=1
    )
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
