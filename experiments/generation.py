"""Coherence against diversity, and the token probabilities of human, beam and sampled text."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import launching
import numpy as np
from absl import flags
from launching import FLAGS
from reporting import Table, Tables, format_table, write_tables

import sentspace_jax as ss
from sentspace_jax.analysis import plotting
from sentspace_jax.analysis.tokenwise import read_tokenwise
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.text.sentences import Sentence, check_lengths

_STRATEGIES: list[tuple[str, Any]] = [
    ("beam", 5),
    *(("temperature", value) for value in (0, 0.4, 0.6, 0.8, 0.9, 1, 1.2)),
    *(("top_k", value) for value in (2, 10, 40, 400)),
    *(("top_p", value) for value in (0.3, 0.6, 0.8, 0.95)),
]
_TRACED = {("beam", 5): "beam 5", ("temperature", 1): "sampled", ("top_p", 0.8): "top-p 0.8"}
_CURVES = {"temperature": "Temperature", "top_k": "Top-k", "top_p": "Top-p"}
_AXES = ["distinct_pairs", "bits_per_byte"]
_PROMPT_WORDS = 3
_COUNTED_WORDS = 8
_TRACED_TOKENS = 120


def compare_strategies(
    space: ss.SentenceSpace, judge: ss.SentenceSpace, texts: list[str], **options: Any
) -> Tables:
    """Continues each text's first words by every strategy, with these options of `generate`.

    Coherence is -Σ log2 p(token) / bytes, under `judge`. Diversity is distinct word pairs / all
    word pairs among the continuations' first words, after distinct-2 of Li et al. 2016.
    """
    human = [one for one in space.tokenize(texts) if len(one.text.split()) > _PROMPT_WORDS + 1]
    if not human:
        raise ss.InputError(f"this needs texts of more than {_PROMPT_WORDS + 1} words")
    check_lengths(space.model, human)
    space, judge = (_after_preprocessing(one, space.model.preprocess) for one in (space, judge))
    prompts = space.tokenize(" ".join(one.text.split()[:_PROMPT_WORDS]) for one in human)
    made = {("human", np.nan): [one._replace(row=row) for row, one in enumerate(human)]}
    for setting, value in _STRATEGIES:
        made[setting, value] = [
            Sentence(one.source, one.text, np.array([*prompts[one.source].ids, *one.ids], np.int32))
            for one in space.generate([one.text for one in prompts], **options | {setting: value})
        ]

    # More pairs repeat more, so every strategy is judged on equally many.
    counted = max(1, min(len(_word_pairs(found)) for found in made.values()))
    rows, traces = [], []
    for (setting, value), found in made.items():
        # End tokens are left out, as a text that reached the cap has none.
        scores = judge.score([one.text for one in found])
        scores = dataclasses.replace(scores, log_prob=scores.log_prob - scores.end_log_prob)
        rated = read_tokenwise(space, found)
        log_probs = [rated[prompt.row].log_prob[len(prompt.ids) : -1] for prompt in prompts]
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
        if label := "human" if setting == "human" else _TRACED.get((setting, value)):
            traces += [{"text": label, "probability": p} for p in probabilities[:_TRACED_TOKENS]]
    return {"summary": Table(rows), "probabilities": Table(traces)}


def _after_preprocessing(space: ss.SentenceSpace, done: Callable[[str], str]) -> ss.SentenceSpace:
    """For text that has been through `done`. A second pass of Moses would split "'s" again."""
    left = space.model.preprocess
    if left == done:
        left = str
    elif isinstance(left, Preprocessing) and isinstance(done, Preprocessing) and done.moses:
        left = dataclasses.replace(left, moses=False)
    return ss.load(dataclasses.replace(space.model, preprocess=left))


def _word_pairs(texts: list[Sentence]) -> list[tuple[str, str]]:
    continuations = (one.text.split()[_PROMPT_WORDS:][:_COUNTED_WORDS] for one in texts)
    return [pair for words in continuations for pair in itertools.pairwise(words)]


def draw_strategies(tables: Tables) -> plotting.Figure:
    """Coherence against diversity, above the probabilities of the first tokens made.

    The three curves nearly coincide, so each has a panel of its own, with the others in grey.
    """
    traces = tables["probabilities"].groupby("text", sort=False)["probability"]
    settings = dict(iter(tables["summary"].groupby("setting", sort=False)))
    places = {name: rows[_AXES].to_numpy() for name, rows in settings.items()}
    figure = plotting.new_figure(2.8, 2.4)
    grid = figure.add_gridspec(2, height_ratios=(2, 1))
    above, below = map(figure.add_subfigure, (grid[0], grid[1]))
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
    """On alternate sides of a rising curve, so that close neighbours keep apart."""
    for index, (place, text) in enumerate(zip(places, labels, strict=True)):
        offset, side = ((-4, 4), "right") if index % 2 else ((5, -9), "left")
        label = panel.annotate(text, place, offset, textcoords="offset points")
        label.set(ha=side, fontsize=8, color="C0")


def run() -> None:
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
    flags.DEFINE_string("output", None, "A folder for the tables and the figure.", required=True)
    flags.DEFINE_string("file", None, "Human sentences, which give the prompts.", required=True)
    flags.DEFINE_integer("count", 200, "Sentences taken from the start of the file.", lower_bound=1)
    flags.DEFINE_string("model", "wiki-small", "Bundled, a folder or a Hugging Face id.")
    flags.DEFINE_string("judge", None, "The model that rates coherence; by default the same.")
    flags.DEFINE_integer("max_tokens", 60, "The cap on a continuation.")
    flags.DEFINE_integer("seed", 0, "Of the draws.")
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
