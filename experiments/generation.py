"""Coherence against diversity, and the token probabilities of human, beam and sampled text."""

import dataclasses
import itertools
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
from sentspace_jax.text.sentences import Sentence, check_lengths

_STRATEGIES: list[tuple[str, Any]] = [
    ("beam", 5),
    *(("temperature", value) for value in (0, 0.4, 0.6, 0.8, 0.9, 1, 1.2)),
    *(("top_k", value) for value in (2, 10, 40, 400)),
    *(("top_p", value) for value in (0.3, 0.6, 0.8, 0.95)),
]
_TRACED = {("beam", 5): "beam 5", ("temperature", 1): "sampled", ("top_p", 0.8): "top-p 0.8"}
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


def _word_pairs(texts: list[Sentence]) -> list[tuple[str, str]]:
    continuations = (one.text.split()[_PROMPT_WORDS:][:_COUNTED_WORDS] for one in texts)
    return [pair for words in continuations for pair in itertools.pairwise(words)]


def draw_strategies(tables: Tables) -> plotting.Figure:
    """Coherence against diversity, beside the probabilities of the first tokens made."""
    traces = tables["probabilities"].groupby("text", sort=False)["probability"]
    figure = plotting.new_figure(2.8, 1.7)
    grid = figure.add_gridspec(len(traces), 2)
    panel = figure.add_subplot(grid[:, 0])
    for setting, points in tables["summary"].groupby("setting", sort=False):
        places = points[["distinct_pairs", "bits_per_byte"]].to_numpy()
        [line] = panel.plot(*places.T, "k*" if setting == "human" else ".-", ms=9, label=setting)
        offset, side = ((4, -9), "left") if setting == "temperature" else ((-4, 4), "right")
        for value, place in zip(points["value"].dropna(), places, strict=False):
            label = panel.annotate(f"{value:g}", place, offset, textcoords="offset points")
            label.set(ha=side, fontsize=7, color=line.get_color())
    panel.set(xlabel="Distinct word pairs (%)", ylabel="Bits a byte (lower is more coherent)")
    panel.legend(frameon=False)
    plotting.lighten(panel)
    for row, (name, probabilities) in enumerate(traces):
        panel = figure.add_subplot(grid[row, 1])
        panel.plot(probabilities.to_numpy(), lw=1)
        panel.set(ylabel=name, ylim=(0, 1), xlabel="Token", xlim=(0, _TRACED_TOKENS))
        panel.set_title("The model's probability of each token" if row == 0 else "")
        panel.xaxis.set_visible(row == len(traces) - 1)
        plotting.lighten(panel)
    return figure


def run() -> None:
    texts = ss.read_sentences(launching.text_file(FLAGS.file))[: FLAGS.count]
    Path(FLAGS.output).mkdir(parents=True, exist_ok=True)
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
    launching.launch(run)
