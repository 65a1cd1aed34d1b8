"""Measures whether a vector still gives its text in llama.cpp, PEFT and transformers.

Each of --parts fits vectors here, hands them to another tool, and counts the texts that the tool's
own greedy decoding gives back exactly. The part `speed` instead measures what the margin that such
tools need costs in time. Each part writes OUTPUT/PART.jsonl.
"""

import functools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from absl import flags
from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.files import write_rows
from sentspace_jax.torch import steered
from steering import llama_cpp_tools

Row = dict[str, Any]
_SPARE_TOKENS = 4  # room for the end token, and for a longer spelling of the same text
_SMALL_MARGIN = 0.1  # the default margin for a checkpoint in float32


def transformers(folder: Path) -> Iterator[Row]:
    """Fits a vector to each sentence, and decodes it in transformers under `steered`."""
    texts = _sentences()
    vectors = _fit(texts, folder / "sentences.npz", prompts=FLAGS.prompt, chat=FLAGS.chat)
    same = []
    for row, text in enumerate(texts):
        with steered(_pretrained()[0], vectors[row], as_is=FLAGS.as_is) as model:
            same.append(_says(model, _inputs(FLAGS.prompt, FLAGS.chat), text))
    yield _tally("transformers", vectors, same)


def llama_cpp(folder: Path) -> Iterator[Row]:
    """Decodes the sentences' vectors as llama.cpp control vectors, at each of --quantizations."""
    llama_cpp_tools.program("llama-server")  # fails now, and not after the fitting
    weights = {kind: _weights(folder, kind) for kind in FLAGS.quantizations}
    texts = _sentences()
    exported = folder / "vector.gguf"
    vectors = _fit(texts, folder / "sentences.npz", prompts=FLAGS.prompt, chat=FLAGS.chat)
    texts = texts[: FLAGS.llama_cpp_count]
    vectors = vectors[: FLAGS.llama_cpp_count]
    inputs = _inputs(FLAGS.prompt, FLAGS.chat)
    same: dict[str, list[bool]] = {kind: [] for kind in weights}
    for row, text in enumerate(texts):
        _export(vectors[row], exported, "gguf")
        for kind, path in weights.items():
            with llama_cpp_tools.serve(path, exported) as server:
                same[kind].append(server.says(inputs, text))
    for kind in weights:
        yield _tally(f"llama.cpp, {kind}", vectors, same[kind])


def peft(folder: Path) -> Iterator[Row]:
    """Decodes the sentences' vectors as PEFT prompt-tuning adapters. --site must be a prefix."""
    with needs_extra("portability"):
        from peft import PeftModel
    texts = _sentences()
    adapter = folder / "adapter"
    vectors = _fit(texts, folder / "sentences.npz", prompts=FLAGS.prompt, chat=FLAGS.chat)
    same = []
    for row, text in enumerate(texts):
        _export(vectors[row], adapter, "peft")
        model = PeftModel.from_pretrained(_pretrained()[0], adapter)
        same.append(_says(model, _inputs(FLAGS.prompt, FLAGS.chat), text))
    yield _tally("PEFT", vectors, same)


def chat(folder: Path) -> Iterator[Row]:
    """Fits a vector to each answer of --answers, and asks its question in transformers."""
    sets = _pairs().values()
    questions = [question for questions, _ in sets for question in questions]
    texts = [text for _, texts in sets for text in texts]
    vectors = _fit(texts, folder / "chat.npz", prompts=questions, chat=True)
    same = []
    for row, (question, text) in enumerate(zip(questions, texts, strict=True)):
        with steered(_pretrained()[0], vectors[row], as_is=FLAGS.as_is):
            same.append(_answers(question, text))
    yield _tally("transformers, chat", vectors, same)


def shared(folder: Path) -> Iterator[Row]:
    """Fits one vector to each set of --answers except "chat", and tests it in transformers."""
    sets = {name: pairs for name, pairs in _pairs().items() if name != "chat"}
    for name, (questions, texts) in sets.items():
        vectors = _fit(texts, folder / f"{name}.npz", prompts=questions, chat=True, shared=True)
        with steered(_pretrained()[0], vectors, as_is=FLAGS.as_is):
            same = list(map(_answers, questions, texts))
        yield _tally(f"transformers, {name}", vectors, same)


def speed(folder: Path) -> Iterator[Row]:
    """Times the fitting of the sentences at a small margin, and at the model's default margin."""
    texts = _sentences()
    options = {"prompts": FLAGS.prompt, "chat": FLAGS.chat}
    for margin in (_SMALL_MARGIN, None):
        _space().encode(texts, margin=margin, steps=1, **options)  # compiles
        start = time.perf_counter()
        vectors = _space().encode(texts, margin=margin, **options)
        seconds = round(time.perf_counter() - start, 1)
        yield _tally(f"margin {vectors.fitting['safe_margin']:g}", vectors) | {"seconds": seconds}


# Each part takes a folder for its working files, and yields its rows of the table.
PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    part.__name__: part for part in (transformers, llama_cpp, peft, chat, shared, speed)
}


@functools.cache
def _space() -> ss.SentenceSpace:
    return ss.load(FLAGS.model, site=FLAGS.site)


def _sentences() -> list[str]:
    """Returns the first --count sentences of --file that have at most --most_tokens tokens."""
    if FLAGS.file is None:
        raise InputError("all parts but chat and shared need --file")
    texts = ss.read_sentences(launching.text_file(FLAGS.file))
    encode = _space().model.tokenizer.encode
    return [text for text in texts if len(encode(text)) <= FLAGS.most_tokens][: FLAGS.count]


def _pairs() -> dict[str, tuple[list[str], list[str]]]:
    """Returns the questions and the answers of each set in --answers, by the set's name."""
    sets: dict[str, tuple[list[str], list[str]]] = {}
    columns = [ss.TextFile(FLAGS.answers, column=name) for name in ("set", "question", "text")]
    for name, question, text in zip(*map(ss.read_sentences, columns), strict=True):
        questions, texts = sets.setdefault(name, ([], []))
        questions.append(question)
        texts.append(text)
    return sets


def _fit(texts: list[str], path: Path, **options: Any) -> ss.Vectors:
    """Fits the texts and saves the vectors at `path`, or loads them if they are there already."""
    if path.exists():
        return ss.Vectors.load(path)
    return _space().encode(texts, margin=FLAGS.margin, output=path, progress=True, **options)


def _export(vector: ss.Vectors, path: Path, format: str) -> None:
    model = _space().model
    ss.export_vectors(vector, path, format=format, model=model, as_is=FLAGS.as_is, overwrite=True)


def _weights(folder: Path, kind: str) -> Path:
    """Returns the path of the model as a GGUF file of the type `kind`, and makes it if needed."""
    path = folder / f"weights-{kind}.gguf"
    if path.exists():
        return path
    if kind == "F32":
        llama_cpp_tools.convert(FLAGS.model, path)
    else:
        llama_cpp_tools.quantize(_weights(folder, "F32"), path, kind)
    return path


@functools.cache
def _pretrained() -> tuple[Any, Any]:
    """Returns the model and its tokenizer in `transformers`."""
    with needs_extra("portability"):
        from transformers import AutoModelForCausalLM, AutoTokenizer
    options = {} if FLAGS.dtype is None else {"dtype": FLAGS.dtype}
    model = AutoModelForCausalLM.from_pretrained(FLAGS.model, **options)
    return model, AutoTokenizer.from_pretrained(FLAGS.model)


def _inputs(prompt: str | None, is_chat: bool) -> list[int]:
    """Returns the ids that a text follows. In a chat, `transformers` applies the template."""
    if is_chat:
        messages = [{"role": "user", "content": prompt}]
        rendered = _pretrained()[1].apply_chat_template(messages, add_generation_prompt=True)
        return list(rendered["input_ids"])
    tokenizer = _space().model.tokenizer
    return [tokenizer.start_id, *tokenizer.encode(prompt or "")]


def _says(model: Any, inputs: list[int], text: str) -> bool:
    """Returns whether the model's greedy `generate` gives the text and then the end token."""
    import torch

    ids = torch.tensor([inputs])
    _, tokenizer = _pretrained()
    options = {"do_sample": False, "max_new_tokens": len(tokenizer.encode(text)) + _SPARE_TOKENS}
    output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
    said = tokenizer.decode(output[0, len(inputs) :], clean_up_tokenization_spaces=False)
    return bool(said == text + tokenizer.eos_token)


def _answers(question: str, text: str) -> bool:
    """Returns whether the model in transformers answers the question with exactly the text."""
    return _says(_pretrained()[0], _inputs(question, is_chat=True), text)


def _tally(name: str, vectors: ss.Vectors, same: list[bool] | None = None) -> Row:
    """Returns a row of the table. `same` says of each text whether the other tool gave it back."""
    return {
        "run": name,
        "texts": len(vectors.status),
        "recovered": int(vectors.recovered.sum()),
        "same": None if same is None else sum(same),
        "mean_evaluations": round(float(vectors.evaluations.mean()), 1),
    }


def run() -> None:
    """Runs each of --parts that has no results yet, and prints the rows of all of them."""
    unknown = set(FLAGS.parts) - set(PARTS)
    if unknown:
        raise InputError(f"--parts takes {', '.join(PARTS)}, not {min(unknown)}")
    ss.enable_compilation_cache()
    folder = Path(FLAGS.output)
    names = [f"{name}.jsonl" for name in PARTS]
    job = launching.claim_results(folder, "portability", names, free_flags=["parts"])
    work = folder / "cache" / job  # vectors and converted weights suit only this job's flags
    work.mkdir(parents=True, exist_ok=True)
    rows: list[Row] = []
    for name in FLAGS.parts:
        results = folder / f"{name}.jsonl"
        if not results.exists():
            write_rows(results, [*PARTS[name](work)])
        rows += map(json.loads, results.read_text().splitlines())
    print(tabulate(rows, "keys"))


if __name__ == "__main__":
    launching.define_output_flag()
    flags.DEFINE_list(
        "parts",
        "transformers,llama_cpp",
        f"The measurements to make, from {', '.join(PARTS)}. "
        "A part that has finished before is only printed.",
    )
    flags.DEFINE_string(
        "model",
        "HuggingFaceTB/SmolLM2-135M",
        "A Hugging Face id or a folder. The part llama_cpp needs SmolLM2's architecture.",
    )
    launching.define_site_and_margin_flags()
    flags.DEFINE_bool(
        "as_is", False, "Do not refit a vector whose margin is too small for the other tool."
    )
    flags.DEFINE_string(
        "file", None, "A file of sentences, which every part needs except chat and shared."
    )
    flags.DEFINE_integer(
        "count", 100, "The number of sentences taken from the start of the file.", lower_bound=1
    )
    flags.DEFINE_integer("most_tokens", 256, "Skip sentences with more tokens than this.")
    flags.DEFINE_string("prompt", None, "A prompt that each of the file's sentences must follow.")
    flags.DEFINE_bool("chat", False, "Treat --prompt as a user's message in a chat.")
    flags.DEFINE_integer(
        "llama_cpp_count", 60, "The number of sentences that are tried in llama.cpp.", lower_bound=1
    )
    flags.DEFINE_list(
        "quantizations", "Q8_0,Q4_K_M", "The types of weights that llama.cpp is run with."
    )
    flags.DEFINE_string(
        "dtype", None, "The dtype in which transformers loads the model; by default its own choice."
    )
    flags.DEFINE_string(
        "answers",
        str(launching.EXAMPLES / "answers.jsonl"),
        "For the parts chat and shared: a table with the columns set, question and text.",
    )
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
