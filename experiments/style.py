"""How a style carries over to held-out prompts: a shared vector beside a mean difference."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import launching
import numpy as np
from absl import flags
from launching import FLAGS

import sentspace_jax as ss
from sentspace_jax.analysis.steering import mean_difference
from sentspace_jax.fit.presets import parse_recipe

_COLUMNS = "prompt", "plain", "styled", "keyword"
Pairs = dict[str, list[str]]


def read_pairs(path: Path) -> Pairs:
    """Each question, its plain and its styled answer, and a word that a right answer holds."""
    return {name: ss.read_sentences(ss.TextFile(path, column=name)) for name in _COLUMNS}


def judge(space: ss.SentenceSpace, z: np.ndarray, pairs: Pairs, system: str) -> dict[str, Any]:
    """The styled answers' perplexity, and how many greedy answers are styled, right, and both."""
    before = [{"role": "system", "content": system}] if system else []
    prompts = [[*before, {"role": "user", "content": one}] for one in pairs["prompt"]]
    answers = space.decode(z, prompts=prompts, chat=True, max_tokens=FLAGS.max_tokens)
    styled = np.array([bool(re.search(FLAGS.markers, one, re.IGNORECASE)) for one in answers])
    keywords = zip(pairs["keyword"], answers, strict=True)
    right = np.array([word.lower() in answer.lower() for word, answer in keywords])
    scores = space.score(pairs["styled"], z, prompts=prompts, chat=True)
    counts = {"styled": styled, "right": right, "both": styled & right}
    found = {"prompts": len(answers), "perplexity": round(scores.total_perplexity, 2)}
    return found | {name: int(one.sum()) for name, one in counts.items()} | {"first": answers[0]}


def methods(space: ss.SentenceSpace, train: Pairs) -> Iterator[tuple[str, np.ndarray, str]]:
    """Each one's name, its vector, and any system message."""
    yield "no vector", np.zeros(space.dim), ""
    yield "instruction", np.zeros(space.dim), FLAGS.instruction
    chat: dict[str, Any] = {"prompts": train["prompt"], "chat": True}
    difference = mean_difference(space, train["plain"], train["styled"], **chat)
    for strength in launching.numbers("strengths", float):
        yield f"mean difference x {strength:g}", strength * difference, ""
    for text in FLAGS.recipes:
        recipe = parse_recipe(text, model=space.model)
        yield text, space.encode(train["styled"], shared=True, recipe=recipe, **chat).z[0], ""


def run() -> None:
    """Prints a row for each method and each held-out part."""
    parts = {
        name: read_pairs(Path(FLAGS.folder, f"{name}.csv")) for name in ("train", *FLAGS.parts)
    }
    ss.enable_compilation_cache()
    space = ss.load(FLAGS.model, site=FLAGS.site)
    for name, z, system in methods(space, parts["train"]):
        for part in FLAGS.parts:
            row = {"method": name, "part": part, "norm": round(float(np.linalg.norm(z)), 1)}
            print(json.dumps(row | judge(space, z, parts[part], system)), flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M-Instruct", "With a chat template.")
    flags.DEFINE_string("site", None, "As for the `sentspace` command.")
    flags.DEFINE_string("folder", "examples/pirate", f"Of CSV files with {', '.join(_COLUMNS)}.")
    flags.DEFINE_list("parts", "dev,test", "The files to judge on; train.csv is fitted to.")
    flags.DEFINE_string(
        "markers",
        r"\b(arr+|aye|ahoy|matey|hearty|ye|yer|landlubber|scallywag)\b",
        "An answer is styled if it holds a match of this pattern.",
    )
    flags.DEFINE_string("instruction", "Answer briefly, and talk like a pirate.", "A baseline.")
    flags.DEFINE_list("strengths", "0.5,1,1.5,2,3,4", "Of the mean difference.")
    flags.DEFINE_list("recipes", "fast:steps=30", "Each is NAME[:OPTION=VALUE]...")
    flags.DEFINE_integer("max_tokens", 40, "The cap on an answer.")
    launching.launch(run)
