"""Decoding strategies beside human text: coherence, diversity and token probabilities."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from sentspace_jax.analysis.plotting import lighten, new_figure
from sentspace_jax.analysis.study.tables import Tables
from sentspace_jax.analysis.tokenwise import read_tokenwise
from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.space import SentenceSpace
from sentspace_jax.text.sentences import Sentence, check_lengths

with needs_extra("study"):
    import pandas as pd
    from matplotlib.figure import Figure

_STRATEGIES: list[tuple[str, float]] = [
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
    space: SentenceSpace,
    texts: Sequence[str],
    *,
    judge: SentenceSpace | None = None,
    max_tokens: int = 60,
    seed: int = 0,
) -> Tables:
    """Continues each text's first three words by every strategy.

    Coherence is the bits for each byte that `judge`, or else the model itself, needs for the
    texts. Diversity is the share of distinct word pairs among the continuations' first words.
    """
    human = [one for one in space.tokenize(texts) if len(one.text.split()) > _PROMPT_WORDS + 1]
    if not human:
        raise InputError(f"this needs texts of more than {_PROMPT_WORDS + 1} words")
    prompts = space.tokenize(" ".join(one.text.split()[:_PROMPT_WORDS]) for one in human)
    check_lengths(space.model, human)
    made = {("human", np.nan): [one._replace(row=row) for row, one in enumerate(human)]}
    for setting, value in _STRATEGIES:
        options: dict[str, Any] = {setting: value, "max_tokens": max_tokens, "seed": seed}
        made[setting, value] = [
            Sentence(one.source, one.text, np.array([*prompts[one.source].ids, *one.ids], np.int32))
            for one in space.generate([prompt.text for prompt in prompts], **options)
        ]
    pairs = {strategy: _word_pairs(found) for strategy, found in made.items()}
    # More pairs repeat more, so every strategy is judged on equally many.
    counted = max(1, min(map(len, pairs.values())))
    rows, traces = [], []
    for strategy, found in made.items():
        # End tokens are left out, as a text that reached the cap has none.
        scores, rated = (
            (judge or space).score([one.text for one in found]),
            read_tokenwise(space, found),
        )
        scores = dataclasses.replace(scores, log_prob=scores.log_prob - scores.end_log_prob)
        chances = np.exp(
            np.concatenate([rated[one.row].log_prob[len(one.ids) : -1] for one in prompts])
        )
        rows.append(
            dict(zip(("setting", "value"), strategy, strict=True))
            | {
                "texts": len(found),
                "bits_per_byte": scores.bits_per_byte,
                "pairs": counted,
                "distinct_pairs": 100 * len(set(pairs[strategy][:counted])) / counted,
                "median_probability": np.median(chances),
                "under_one_percent": 100 * np.mean(chances < 0.01),
            }
        )
        if label := "human" if strategy[0] == "human" else _TRACED.get(strategy):
            traces.append(pd.DataFrame({"text": label, "probability": chances[:_TRACED_TOKENS]}))
    return {"summary": pd.DataFrame(rows), "probabilities": pd.concat(traces)}


def _word_pairs(texts: Sequence[Sentence]) -> list[tuple[str, str]]:
    continuations = (one.text.split()[_PROMPT_WORDS:][:_COUNTED_WORDS] for one in texts)
    return [pair for words in continuations for pair in itertools.pairwise(words)]


def draw_strategies(tables: Tables) -> Figure:
    """Coherence against diversity, beside the probabilities of the first tokens made."""
    traces = tables["probabilities"].groupby("text", sort=False)["probability"]
    figure = new_figure(2.8, 1.7)
    grid = figure.add_gridspec(len(traces), 2)
    panel = figure.add_subplot(grid[:, 0])
    for setting, points in tables["summary"].groupby("setting", sort=False):
        places = points[["distinct_pairs", "bits_per_byte"]].to_numpy()
        [line] = panel.plot(*places.T, "k*" if setting == "human" else ".-", ms=9, label=setting)
        for value, place in zip(points["value"].dropna(), places, strict=False):
            offset = (4, -9) if setting == "temperature" else (-4, 4)
            panel.annotate(
                f"{value:g}",
                place,
                offset,
                textcoords="offset points",
                ha="left" if offset[0] > 0 else "right",
                fontsize=7,
                color=line.get_color(),
            )
    panel.set(xlabel="Distinct word pairs (%)", ylabel="Bits a byte (lower is more coherent)")
    panel.legend(frameon=False)
    lighten(panel)
    for row, (label, chances) in enumerate(traces):
        panel = figure.add_subplot(grid[row, 1])
        panel.plot(chances.to_numpy(), lw=1)
        panel.set(ylabel=label, ylim=(0, 1), xlabel="Token", xlim=(0, _TRACED_TOKENS))
        panel.set_title("The model's probability of each token" * (row == 0))
        panel.xaxis.set_visible(row == len(traces) - 1)
        lighten(panel)
    return figure
