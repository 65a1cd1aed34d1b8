"""Measures whether vectors that were fitted through a GGUF file say their texts in llama.cpp.

Each text is fitted on --model, exported as a control vector, and decoded by llama-server with that
same file. The launcher also measures how far llama.cpp's rounding lowers each token's lead, which
is what the margin must cover. It writes a row for each text to OUTPUT/texts.jsonl.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax.analysis.tokenwise import read_tokenwise
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import write_rows
from sentspace_jax.text.examples import Example, end_ids
from steering import llama_cpp_tools

Row = dict[str, Any]
_RESULTS = "texts.jsonl"
# A token that is not among this many likeliest is given the log-probability of the last of them.
_LIKELIEST = 20


def measure(folder: Path) -> list[Row]:
    """Fits the texts, and tries each vector in llama.cpp. `folder` is for the working files."""
    llama_cpp_tools.program("llama-server")  # fails now, and not after the fitting
    texts = ss.read_sentences(launching.text_file(FLAGS.file))[: FLAGS.count]
    questions = None
    if FLAGS.question_column:
        file = ss.TextFile(FLAGS.file, column=FLAGS.question_column)
        questions = ss.read_sentences(file)[: FLAGS.count]
    space = ss.load(FLAGS.model, site=FLAGS.site)
    options = {"prompts": questions, "chat": questions is not None, "margin": FLAGS.margin}
    vectors = space.encode(texts, output=folder / "vectors.npz", progress=True, **options)
    examples = space.fitted_examples(texts, vectors)
    rated = read_tokenwise(space, examples, vectors)

    rows = []
    exported = folder / "vector.gguf"
    for index, example in enumerate(examples):
        # Every vector is tried as it was fitted. `export` would refit one that lacks the margin.
        ss.export_vectors(
            vectors[index], exported, format="gguf", model=space.model, as_is=True, overwrite=True
        )
        prompt = example.prompt.ids if example.prompt else [space.model.tokenizer.start_id]
        with llama_cpp_tools.serve(Path(space.model.name), exported) as server:
            if questions is None:
                same = server.says(prompt, example.text)
            else:
                same = server.answers([{"role": "user", "content": questions[index]}], example.text)
            leads = _leads(server, [*prompt], _targets(space, example))
        rows.append(
            {
                "text": example.text,
                "recovered": bool(vectors.recovered[index]),
                "margin": vectors.fitting["safe_margin"],
                "evaluations": int(vectors.evaluations[index]),
                "same": same,
                "leads": np.round(rated[index].margin.astype(float), 3).tolist(),
                "leads_in_llama_cpp": np.round(leads, 3).tolist(),
            }
        )
    return rows


def _targets(space: ss.SentenceSpace, example: Example) -> list[int]:
    """Returns the ids of a text, followed by the end token that was fitted."""
    return [*example.ids.tolist(), end_ids(space.model.tokenizer, example.prompt)[0]]


def _leads(server: llama_cpp_tools.Server, prompt: list[int], targets: list[int]) -> list[float]:
    """Returns each target's logit minus the best other logit, given the targets before it."""
    leads = []
    for position, target in enumerate(targets):
        others = server.log_probabilities(prompt + targets[:position], _LIKELIEST)
        own = others.pop(target, min(others.values()))
        leads.append(own - max(others.values()))
    return leads


def summarize(rows: list[Row]) -> Row:
    """Counts the texts, and describes how the leads of the recovered ones fell in llama.cpp."""
    recovered = [row for row in rows if row["recovered"]]
    summary = {
        "texts": len(rows),
        "margin": rows[0]["margin"],
        "recovered": len(recovered),
        "reached_margin": sum(min(row["leads"]) >= row["margin"] for row in recovered),
        "same": sum(row["same"] for row in rows),
        "mean_evaluations": round(float(np.mean([row["evaluations"] for row in rows])), 1),
    }
    if not recovered:
        return summary
    falls = [np.subtract(row["leads"], row["leads_in_llama_cpp"]) for row in recovered]
    return summary | {
        "median_change": round(float(np.median(np.abs(np.concatenate(falls)))), 2),
        "largest_first_fall": round(float(max(fall[0] for fall in falls)), 2),
        "largest_later_fall": round(float(max(fall[1:].max() for fall in falls)), 2),
        "least_lead": round(min(min(row["leads_in_llama_cpp"]) for row in recovered), 2),
    }


def run() -> None:
    """Makes the measurement unless its results exist, and prints their summary."""
    if FLAGS.model is None or FLAGS.file is None:
        raise InputError("give a GGUF file as --model, and the texts as --file")
    ss.enable_compilation_cache()
    folder = Path(FLAGS.output)
    work = folder / "cache" / launching.claim_results(folder, "quantized", [_RESULTS])
    work.mkdir(parents=True, exist_ok=True)
    results = folder / _RESULTS
    if not results.exists():
        write_rows(results, measure(work))
    rows = [json.loads(line) for line in results.read_text().splitlines()]
    print(tabulate(summarize(rows).items()))


if __name__ == "__main__":
    launching.define_output_flag()
    flags.DEFINE_string("model", None, "The model, as a GGUF file.")
    flags.DEFINE_string("file", None, "The texts.")
    flags.DEFINE_string(
        "question_column", None, "The file's column of questions, to fit each text as an answer."
    )
    flags.DEFINE_integer(
        "count", 40, "The number of texts taken from the start of the file.", lower_bound=1
    )
    launching.define_site_and_margin_flags()
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
