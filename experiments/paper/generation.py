"""Compares ways of generating text from a model, by the coherence and diversity of the result.

The model continues the first words of human sentences by beam search, and by sampling with a
temperature, top-k or top-p. No vectors are fitted. The launcher also records the probability that
the model gives each token of human and generated text. It writes OUTPUT/generation.*.csv and
OUTPUT/generation.png.
"""

import dataclasses
import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from common.reporting import Table, Tables, format_table, write_tables
from sentspace_jax.analysis import plotting
from sentspace_jax.analysis.tokenwise import read_tokenwise
from sentspace_jax.text.examples import Example, Source
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import check_lengths

# Each strategy is a keyword of `generate` and its value.
_STRATEGIES: list[tuple[str, Any]] = [
    ("beam", 5),
    *(("temperature", value) for value in (0, 0.4, 0.6, 0.8, 0.9, 1, 1.2)),
    *(("top_k", value) for value in (2, 10, 40, 400)),
    *(("top_p", value) for value in (0.3, 0.6, 0.8, 0.95)),
]
# The strategies whose token probabilities are plotted, with their labels.
_TRACED = {("beam", 5): "beam 5", ("temperature", 1): "sampled", ("top_p", 0.8): "top-p 0.8"}
_CURVES = {"temperature": "Temperature", "top_k": "Top-k", "top_p": "Top-p"}
_AXES = ["distinct_pairs", "bits_per_byte"]
_PROMPT_WORDS = 3  # the words of each human sentence that the model continues
_COUNTED_WORDS = 8  # the words of each continuation that count towards diversity
_TRACED_TOKENS = 120  # the tokens of each traced strategy that are plotted


def compare_strategies(
    space: ss.SentenceSpace, judge: ss.SentenceSpace, texts: list[str], **options: Any
) -> Tables:
    """Continues the first words of each text by every strategy, and rates the results.

    Coherence is measured in bits a byte: -Σ log2 p(token) / bytes, under `judge`. Diversity is the
    share of distinct word pairs among the continuations' first words, which is distinct-2 of Li et
    al. 2016.

    Args:
        space: The model that generates.
        judge: The model that rates coherence.
        texts: Human sentences, which give the prompts and are also rated themselves.
        **options: Further keywords for `space.generate`.

    Returns:
        A "summary" table with a row for each strategy, and a "probabilities" table with a row for
        each plotted token.
    """
    human = [
        sentence
        for sentence in space.tokenize(texts)
        if len(sentence.text.split()) > _PROMPT_WORDS + 1
    ]
    if not human:
        raise ss.InputError(f"this needs texts of more than {_PROMPT_WORDS + 1} words")
    check_lengths(space.model, human)
    preprocess = space.model.preprocess
    space = _after_preprocessing(space, preprocess)
    judge = _after_preprocessing(judge, preprocess)
    prompts = space.tokenize(" ".join(sentence.text.split()[:_PROMPT_WORDS]) for sentence in human)
    prompt_texts = [prompt.text for prompt in prompts]
    made = {("human", np.nan): [sentence.renumbered(row) for row, sentence in enumerate(human)]}
    for setting, value in _STRATEGIES:
        made[setting, value] = []
        for generated in space.generate(prompt_texts, **options | {setting: value}):
            ids = np.array([*prompts[generated.source].ids, *generated.ids], np.int32)
            made[setting, value].append(Example(generated.text, ids, Source(generated.source)))

    # A longer list of pairs holds more repeats, so every strategy is judged on equally many.
    counted = max(1, min(len(_word_pairs(found)) for found in made.values()))
    rows = []
    traces = []
    for (setting, value), found in made.items():
        # End tokens are left out, as a text that reached the cap has none.
        scores = judge.score([sentence.text for sentence in found])
        scores = dataclasses.replace(scores, log_prob=scores.log_prob - scores.end_log_prob)
        rated = read_tokenwise(space, found)
        log_probs = [rated[prompt.text_index].log_prob[len(prompt.ids) : -1] for prompt in prompts]
        probabilities = np.exp(np.concatenate(log_probs))
        row = {
            "texts": len(found),
            "bits_per_byte": scores.bits_per_byte,
            "pairs": counted,
            "distinct_pairs": 100 * len(set(_word_pairs(found)[:counted])) / counted,
            "median_probability": np.median(probabilities),
            "under_one_percent": 100 * np.mean(probabilities < 0.01),
        }
        rows.append({"setting": setting, "value": value} | row)
        label = "human" if setting == "human" else _TRACED.get((setting, value))
        if label:
            traces += [{"text": label, "probability": p} for p in probabilities[:_TRACED_TOKENS]]
    return {"summary": Table(rows), "probabilities": Table(traces)}


def _after_preprocessing(space: ss.SentenceSpace, done: Callable[[str], str]) -> ss.SentenceSpace:
    """Returns the model without the preprocessing that its input has been through already.

    A second pass of the Moses tokenizer would split "'s" again.

    Args:
        space: The model that will read the text.
        done: The preprocessing that was applied to the text.
    """
    remaining = space.model.preprocess
    if remaining == done:
        remaining = str
    elif isinstance(remaining, Preprocessing) and isinstance(done, Preprocessing) and done.moses:
        remaining = dataclasses.replace(remaining, moses=False)
    return ss.load(dataclasses.replace(space.model, preprocess=remaining))


def _word_pairs(texts: list[Example]) -> list[tuple[str, str]]:
    """Returns the pairs of neighbouring words at the start of each text's continuation."""
    continuations = (sentence.text.split()[_PROMPT_WORDS:][:_COUNTED_WORDS] for sentence in texts)
    return [pair for words in continuations for pair in itertools.pairwise(words)]


def draw_strategies(tables: Tables) -> plotting.Figure:
    """Plots coherence against diversity, and below that the probabilities of the first tokens.

    The curves of the three ways of sampling nearly coincide, so each has a panel of its own, in
    which the other two are grey.
    """
    traces = tables["probabilities"].groupby("text", sort=False)["probability"]
    settings = dict(iter(tables["summary"].groupby("setting", sort=False)))
    places = {name: rows[_AXES].to_numpy() for name, rows in settings.items()}
    figure = plotting.new_figure(2.8, 2.4)
    grid = figure.add_gridspec(2, height_ratios=(2, 1))
    above = figure.add_subfigure(grid[0])
    below = figure.add_subfigure(grid[1])
    panels = above.subplots(1, len(_CURVES), sharex=True, sharey=True)
    for panel, (setting, title) in zip(panels, _CURVES.items(), strict=True):
        for other in _CURVES:
            panel.plot(*places[other].T, color="0.85", lw=1)
        panel.plot(*places[setting].T, ".-", ms=8)
        _label_points(panel, places[setting], [f"{value:g}" for value in settings[setting].value])
        for name, style, size in ("human", "k*", 9), ("beam", "ks", 4):
            panel.plot(*places[name].T, style, ms=size)
            label = panel.annotate(name, places[name][0], (-6, 0), textcoords="offset points")
            label.set(ha="right", va="center", fontsize=8)
        panel.set(title=title, xlabel="Diversity: distinct word pairs (%)")
        panel.margins(0.2, 0.08)
        plotting.lighten(panel)
    panels[0].set_ylabel("Bits a byte (lower is more coherent)")
    limits = panels[0].get_xlim()  # they may pass 100, to leave room for labels
    panels[0].set(xticks=range(0, 101, 20), xlim=limits)
    panels = below.subplots(1, len(traces), sharey=True)
    for panel, (name, probabilities) in zip(panels, traces, strict=True):
        panel.plot(probabilities.to_numpy(), lw=1)
        panel.set(title=name, ylim=(0, 1), xlabel="Token", xlim=(0, _TRACED_TOKENS))
        plotting.lighten(panel)
    panels[0].set_ylabel("Model's probability")
    return figure


def _label_points(panel: plotting.Axes, places: np.ndarray, labels: list[str]) -> None:
    """Labels the points [N, 2] of a rising curve on alternate sides, to keep neighbours apart."""
    for index, (place, text) in enumerate(zip(places, labels, strict=True)):
        offset, side = ((-4, 4), "right") if index % 2 else ((5, -9), "left")
        label = panel.annotate(text, place, offset, textcoords="offset points")
        label.set(ha=side, fontsize=8, color="C0")


def run() -> None:
    """Rates the strategies, writes the tables and the figure, and prints the summary."""
    texts = ss.read_sentences(launching.text_file(FLAGS.file))[: FLAGS.count]
    launching.make_output_folder(FLAGS.output)
    for name in ("generation.summary.csv", "generation.probabilities.csv", "generation.png"):
        launching.check_output(Path(FLAGS.output, name), Path(name).suffix, inputs=[FLAGS.file])
    ss.enable_compilation_cache()
    space = ss.load(FLAGS.model)
    judge = ss.load(FLAGS.judge) if FLAGS.judge else space
    tables = compare_strategies(space, judge, texts, max_tokens=FLAGS.max_tokens, seed=FLAGS.seed)
    write_tables(Path(FLAGS.output), "generation", tables)
    plotting.save_figure(draw_strategies(tables), Path(FLAGS.output, "generation.png"))
    print(format_table(tables["summary"]))


if __name__ == "__main__":
    launching.define_output_flag("The folder for the tables and the figure.")
    flags.DEFINE_string(
        "file", None, "A file of human sentences, whose first words are the prompts.", required=True
    )
    flags.DEFINE_integer(
        "count", 200, "The number of sentences taken from the start of the file.", lower_bound=1
    )
    flags.DEFINE_string(
        "model",
        "wiki-small",
        "The model that generates: a bundled model's name, a folder or a Hugging Face id.",
    )
    flags.DEFINE_string("judge", None, "The model that rates coherence; by default --model.")
    flags.DEFINE_integer("max_tokens", 60, "The most tokens in a continuation.")
    flags.DEFINE_integer("seed", 0, "The seed of the sampling.")
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
