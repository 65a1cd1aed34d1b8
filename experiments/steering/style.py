"""Measures how well a vector carries a style of answering over to prompts that it has not seen.

One shared vector is fitted to all the styled answers of a training file. It is compared with no
vector, with an instruction in the system message, and with the mean difference between the hidden
states of styled and plain answers. One JSON row is printed for each method and held-out file.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax.analysis.steering import mean_difference
from sentspace_jax.fit.presets import parse_recipe

_COLUMNS = "prompt", "plain", "styled", "keyword"
Pairs = dict[str, list[str]]


def read_pairs(path: Path) -> Pairs:
    """Reads the columns of a file of questions.

    Each row has a `prompt`, a `plain` answer, a `styled` answer, and a `keyword` that any right
    answer contains.
    """
    return {name: ss.read_sentences(ss.TextFile(path, column=name)) for name in _COLUMNS}


def judge(space: ss.SentenceSpace, z: np.ndarray, pairs: Pairs, system: str) -> dict[str, Any]:
    """Answers each prompt greedily under a vector, and rates the answers.

    Args:
        space: The chat model.
        z: The vector, [dim].
        pairs: The questions, as `read_pairs` returns them.
        system: A system message, or "" for none.

    Returns:
        The perplexity of the file's styled answers; the numbers of the model's answers that are
        styled (they match --markers), right (they contain the keyword) and both; and its first
        answer.
    """
    before = [{"role": "system", "content": system}] if system else []
    prompts = [[*before, {"role": "user", "content": prompt}] for prompt in pairs["prompt"]]
    answers = space.decode(z, prompts=prompts, chat=True, max_tokens=FLAGS.max_tokens)
    styled = np.array([bool(re.search(FLAGS.markers, text, re.IGNORECASE)) for text in answers])
    keywords = zip(pairs["keyword"], answers, strict=True)
    right = np.array([word.lower() in answer.lower() for word, answer in keywords])
    scores = space.score(pairs["styled"], z, prompts=prompts, chat=True)
    return {
        "prompts": len(answers),
        "perplexity": round(scores.total_perplexity, 2),
        "styled": int(styled.sum()),
        "right": int(right.sum()),
        "both": int((styled & right).sum()),
        "first": answers[0],
    }


def methods(space: ss.SentenceSpace, train: Pairs) -> Iterator[tuple[str, np.ndarray, str]]:
    """Yields each method's name, its vector [dim], and its system message or ""."""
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
    flags.DEFINE_string(
        "model",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "A folder or a Hugging Face id of a model with a chat template.",
    )
    flags.DEFINE_string(
        "site", None, "Where the vector enters the model, as for `sentspace encode`."
    )
    flags.DEFINE_string(
        "folder",
        str(launching.EXAMPLES / "pirate"),
        "The folder that holds train.csv and PART.csv for each of --parts, "
        f"with the columns {', '.join(_COLUMNS)}.",
    )
    flags.DEFINE_list("parts", "dev,test", "The held-out files to judge on, without their .csv.")
    flags.DEFINE_string(
        "markers",
        r"\b(arr+|aye|ahoy|matey|hearty|ye|yer|landlubber|scallywag)\b",
        "An answer counts as styled if it contains a match of this regular expression.",
    )
    flags.DEFINE_string(
        "instruction",
        "Answer briefly, and talk like a pirate.",
        "The system message of the baseline that uses no vector.",
    )
    flags.DEFINE_list(
        "strengths", "0.5,1,1.5,2,3,4", "The multiples of the mean difference that are tried."
    )
    flags.DEFINE_list(
        "recipes",
        "fast:steps=30",
        "The ways of fitting the shared vector, each as NAME[:OPTION=VALUE]...",
    )
    flags.DEFINE_integer("max_tokens", 40, "The most tokens in an answer.")
    launching.launch(run)
