"""Whether other tools say what a vector was fitted to: llama.cpp, PEFT and transformers."""

import functools
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import launching
import llama_cpp_tools
from absl import flags
from launching import FLAGS
from tabulate import tabulate

import sentspace_jax as ss
from sentspace_jax.errors import InputError, needs_extra
from sentspace_jax.storage.files import write_rows
from sentspace_jax.torch import steered

Row = dict[str, Any]
_SPARE_TOKENS = 4  # for the end token, and for other tokens that spell the same text
_SMALL_MARGIN = 0.1  # the default for a checkpoint in float32


def transformers(folder: Path) -> Iterator[Row]:
    """A vector for each sentence, under `steered`."""
    texts = _sentences()
    vectors = _fit(texts, folder / "sentences.npz", prompts=FLAGS.prompt, chat=FLAGS.chat)
    same = []
    for row, text in enumerate(texts):
        with steered(_pretrained()[0], vectors[row], as_is=FLAGS.as_is) as model:
            same.append(_says(model, _inputs(FLAGS.prompt, FLAGS.chat), text))
    yield _tally("transformers", vectors, same)


def llama_cpp(folder: Path) -> Iterator[Row]:
    """The same vectors as control vectors, under each type of weights."""
    llama_cpp_tools.program("llama-server")
    weights = {kind: _weights(folder, kind) for kind in FLAGS.quantizations}
    texts, exported = _sentences(), folder / "vector.gguf"
    vectors = _fit(texts, folder / "sentences.npz", prompts=FLAGS.prompt, chat=FLAGS.chat)
    texts, vectors = texts[: FLAGS.llama_cpp_count], vectors[: FLAGS.llama_cpp_count]
    inputs = _inputs(FLAGS.prompt, FLAGS.chat)
    same: dict[str, list[bool]] = {kind: [] for kind in weights}
    for row, text in enumerate(texts):
        _export(vectors[row], exported, "gguf")
        for kind, path in weights.items():
            same[kind].append(llama_cpp_tools.says(path, exported, inputs, text))
    for kind in weights:
        yield _tally(f"llama.cpp, {kind}", vectors, same[kind])


def peft(folder: Path) -> Iterator[Row]:
    """The same vectors as prompt-tuning adapters, which needs a --site that is a prefix."""
    with needs_extra("portability"):
        from peft import PeftModel
    texts, adapter = _sentences(), folder / "adapter"
    vectors = _fit(texts, folder / "sentences.npz", prompts=FLAGS.prompt, chat=FLAGS.chat)
    same = []
    for row, text in enumerate(texts):
        _export(vectors[row], adapter, "peft")
        model = PeftModel.from_pretrained(_pretrained()[0], adapter)
        same.append(_says(model, _inputs(FLAGS.prompt, FLAGS.chat), text))
    yield _tally("PEFT", vectors, same)


def chat(folder: Path) -> Iterator[Row]:
    """A vector for each question and its answer, under `steered`."""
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
    """One vector for each set of questions and answers, under `steered`."""
    sets = {name: pairs for name, pairs in _pairs().items() if name != "chat"}
    for name, (questions, texts) in sets.items():
        vectors = _fit(texts, folder / f"{name}.npz", prompts=questions, chat=True, shared=True)
        with steered(_pretrained()[0], vectors, as_is=FLAGS.as_is):
            same = list(map(_answers, questions, texts))
        yield _tally(f"transformers, {name}", vectors, same)


def speed(folder: Path) -> Iterator[Row]:
    """The time that the sentences take at the default margin, and at the small one."""
    texts, options = _sentences(), {"prompts": FLAGS.prompt, "chat": FLAGS.chat}
    for margin in (_SMALL_MARGIN, None):
        _space().encode(texts, margin=margin, steps=1, **options)  # compiles
        start = time.perf_counter()
        vectors = _space().encode(texts, margin=margin, **options)
        seconds = round(time.perf_counter() - start, 1)
        yield _tally(f"margin {vectors.fitting['safe_margin']:g}", vectors) | {"seconds": seconds}


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    part.__name__: part for part in (transformers, llama_cpp, peft, chat, shared, speed)
}


@functools.cache
def _space() -> ss.SentenceSpace:
    return ss.load(FLAGS.model, site=FLAGS.site)


def _sentences() -> list[str]:
    if FLAGS.file is None:
        raise InputError("all parts but chat and shared need --file")
    texts = ss.read_sentences(launching.text_file(FLAGS.file))
    encode = _space().model.tokenizer.encode
    return [text for text in texts if len(encode(text)) <= FLAGS.most_tokens][: FLAGS.count]


def _pairs() -> dict[str, tuple[list[str], list[str]]]:
    """Each set's questions and answers."""
    sets: dict[str, tuple[list[str], list[str]]] = {}
    columns = [ss.TextFile(FLAGS.answers, column=name) for name in ("set", "question", "text")]
    for name, question, text in zip(*map(ss.read_sentences, columns), strict=True):
        questions, texts = sets.setdefault(name, ([], []))
        questions.append(question)
        texts.append(text)
    return sets


def _fit(texts: list[str], path: Path, **options: Any) -> ss.Vectors:
    if path.exists():
        return ss.Vectors.load(path)
    return _space().encode(texts, margin=FLAGS.margin, output=path, progress=True, **options)


def _export(vector: ss.Vectors, path: Path, format: str) -> None:
    model = _space().model
    ss.export_vectors(vector, path, format=format, model=model, as_is=FLAGS.as_is, overwrite=True)


def _weights(folder: Path, kind: str) -> Path:
    """Returns the model as a GGUF file of that type, which is made the first time."""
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
    """Whether `generate` gives the text and then the end token."""
    import torch

    ids, tokenizer = torch.tensor([inputs]), _pretrained()[1]
    options = {"do_sample": False, "max_new_tokens": len(tokenizer.encode(text)) + _SPARE_TOKENS}
    output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
    said = tokenizer.decode(output[0, len(inputs) :], clean_up_tokenization_spaces=False)
    return bool(said == text + tokenizer.eos_token)


def _answers(question: str, text: str) -> bool:
    return _says(_pretrained()[0], _inputs(question, is_chat=True), text)


def _tally(name: str, vectors: ss.Vectors, same: list[bool] | None = None) -> Row:
    return {
        "run": name,
        "texts": len(vectors.status),
        "recovered": int(vectors.recovered.sum()),
        "same": None if same is None else sum(same),
        "mean_evaluations": round(float(vectors.evaluations.mean()), 1),
    }


def run() -> None:
    unknown = set(FLAGS.parts) - set(PARTS)
    if unknown:
        raise InputError(f"--parts takes {', '.join(PARTS)}, not {min(unknown)}")
    ss.enable_compilation_cache()
    folder, names = Path(FLAGS.output), [f"{name}.jsonl" for name in PARTS]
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
    flags.DEFINE_string("output", None, "A folder for results; run again to resume.", required=True)
    flags.DEFINE_list(
        "parts", "transformers,llama_cpp", f"Of {', '.join(PARTS)}. A finished one is only printed."
    )
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M", "A model like SmolLM2.")
    flags.DEFINE_string("site", None, "As for `sentspace encode`.")
    flags.DEFINE_float("margin", None, "As for `sentspace encode`.")
    flags.DEFINE_bool("as_is", False, "Do not refit a vector whose margin is too small.")
    flags.DEFINE_string("file", None, "Sentences, for all parts but chat and shared.")
    flags.DEFINE_integer("count", 100, "Sentences taken from the start of the file.", lower_bound=1)
    flags.DEFINE_integer("most_tokens", 256, "Longer sentences are passed over.")
    flags.DEFINE_string("prompt", None, "What those sentences follow.")
    flags.DEFINE_bool("chat", False, "Whether that prompt is a user's message.")
    flags.DEFINE_integer("llama_cpp_count", 60, "How many of them llama.cpp gets.", lower_bound=1)
    flags.DEFINE_list("quantizations", "Q8_0,Q4_K_M", "llama.cpp's types of weights.")
    flags.DEFINE_string("dtype", None, "For `from_pretrained`, in place of its default.")
    flags.DEFINE_string("answers", "examples/answers.jsonl", "Rows of set, question and text.")
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
