"""Whether other tools say what a vector was fitted to: llama.cpp, PEFT and transformers."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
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


def llama_cpp(folder: Path) -> Iterator[Row]:
    """Sentences as control vectors, at each margin and under each type of weights."""
    llama_cpp_tools.program("llama-server")
    weights = {kind: folder / f"weights-{kind}.gguf" for kind in ["F32", *FLAGS.quantizations]}
    if not weights["F32"].exists():
        llama_cpp_tools.convert(FLAGS.model, weights["F32"])
    for kind, path in weights.items():
        if not path.exists():
            llama_cpp_tools.quantize(weights["F32"], path, kind)
    space, exported = ss.load(FLAGS.model), folder / "vector.gguf"
    texts, start = _sentences()[: FLAGS.count], [space.model.tokenizer.start_id]
    start += space.model.tokenizer.encode(FLAGS.prompt or "")
    for margin in launching.numbers("margins", float):
        options = {"margin": margin, "prompts": FLAGS.prompt}
        vectors = _fit(space, texts, folder / f"margin-{margin:g}.npz", **options)
        same: dict[str, list[bool]] = {kind: [] for kind in weights}
        for row, text in enumerate(texts):
            ss.export_vectors(vectors, exported, format="gguf", row=row)
            for kind, path in weights.items():
                same[kind].append(llama_cpp_tools.says(path, exported, start, text))
        for kind in weights:
            yield _tally(f"llama.cpp, {kind}, margin {margin:g}", vectors, same[kind])


def prefixes(folder: Path) -> Iterator[Row]:
    """Sentences as prompt-tuning adapters."""
    with needs_extra("portability"):
        import peft
    space, adapter = ss.load(FLAGS.model, site=FLAGS.prefix_site), folder / "adapter"
    encode, start = space.model.tokenizer.encode, [space.model.tokenizer.start_id]
    texts = [text for text in _sentences() if len(encode(text)) <= FLAGS.prefix_tokens]
    texts = texts[: FLAGS.count]
    vectors = _fit(space, texts, folder / "prefixes.npz", margin=FLAGS.margin)
    (base, tokenizer), same = _pretrained(FLAGS.model), []
    for row, text in enumerate(texts):
        ss.export_vectors(vectors, adapter, format="peft", row=row, model=space.model)
        same.append(_says(peft.PeftModel.from_pretrained(base, adapter), tokenizer, start, text))
    yield _tally(f"PEFT, {space.model.site}", vectors, same)


def chat(folder: Path) -> Iterator[Row]:
    """A vector for each question and its answer."""
    questions, texts = _pairs()["chat"]
    space, same = ss.load(FLAGS.chat_model), []
    options = {"prompts": questions, "chat": True, "margin": FLAGS.margin}
    vectors = _fit(space, texts, folder / "chat.npz", **options)
    for row, pair in enumerate(zip(questions, texts, strict=True)):
        with steered(_pretrained(FLAGS.chat_model)[0], vectors[row]):
            same.append(_answers(*pair))
    yield _tally("transformers, chat", vectors, same, sum(map(_answers, questions, texts)))


def shared(folder: Path) -> Iterator[Row]:
    """One vector for each set of questions and answers."""
    space = ss.load(FLAGS.chat_model)
    sets = {name: pairs for name, pairs in _pairs().items() if name != "chat"}
    for name, (questions, texts) in sets.items():
        options = {"prompts": questions, "chat": True, "shared": True, "margin": FLAGS.margin}
        vectors = _fit(space, texts, folder / f"{name}.npz", **options)
        with steered(_pretrained(FLAGS.chat_model)[0], vectors[0]):
            same = list(map(_answers, questions, texts))
        yield _tally(f"transformers, {name}", vectors, same, sum(map(_answers, questions, texts)))


PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    part.__name__: part for part in (llama_cpp, prefixes, chat, shared)
}


def _sentences() -> list[str]:
    if FLAGS.file is None:
        raise InputError("llama_cpp and prefixes need --file")
    return ss.read_sentences(launching.text_file(FLAGS.file))


def _pairs() -> dict[str, tuple[list[str], list[str]]]:
    """Each set's questions and answers."""
    sets: dict[str, tuple[list[str], list[str]]] = {}
    columns = [ss.TextFile(FLAGS.answers, column=name) for name in ("set", "question", "text")]
    for name, question, text in zip(*map(ss.read_sentences, columns), strict=True):
        questions, texts = sets.setdefault(name, ([], []))
        questions.append(question)
        texts.append(text)
    return sets


def _fit(space: ss.SentenceSpace, texts: list[str], path: Path, **options: Any) -> ss.Vectors:
    if path.exists():
        return ss.Vectors.load(path)
    return space.encode(texts, output=path, progress=True, **options)


@functools.cache
def _pretrained(name: str) -> tuple[Any, Any]:
    with needs_extra("portability"):
        from transformers import AutoModelForCausalLM, AutoTokenizer
    model = AutoModelForCausalLM.from_pretrained(name, dtype=FLAGS.dtype)
    return model, AutoTokenizer.from_pretrained(name)


def _says(model: Any, tokenizer: Any, prompt: Sequence[int], text: str) -> bool:
    """Whether `generate` gives the text and then the end token."""
    import torch

    ids = torch.tensor([prompt])
    options = {"do_sample": False, "max_new_tokens": len(tokenizer.encode(text)) + _SPARE_TOKENS}
    output = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)
    said = tokenizer.decode(output[0, len(prompt) :], clean_up_tokenization_spaces=False)
    return bool(said == text + tokenizer.eos_token)


def _answers(question: str, text: str) -> bool:
    model, tokenizer = _pretrained(FLAGS.chat_model)
    messages = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    return _says(model, tokenizer, prompt, text)


def _tally(name: str, vectors: ss.Vectors, same: list[bool], plain: int | None = None) -> Row:
    return {
        "decoder": name,
        "texts": len(same),
        "recovered": int(vectors.recovered.sum()),
        "same": sum(same),
        "recovered_and_same": int((vectors.recovered & same).sum()),
        "same_without_vector": plain,
        "mean_evaluations": round(float(vectors.evaluations.mean()), 1),
    }


def run() -> None:
    if unknown := set(FLAGS.parts) - set(PARTS):
        raise InputError(f"--parts takes {', '.join(PARTS)}, not {min(unknown)}")
    ss.enable_compilation_cache()
    rows: list[Row] = []
    for name in FLAGS.parts:
        (folder := Path(FLAGS.output) / name).mkdir(parents=True, exist_ok=True)
        if not (results := folder / "rows.jsonl").exists():
            write_rows(results, [*PARTS[name](folder)])
        rows += map(json.loads, results.read_text().splitlines())
    print(tabulate(rows, "keys"))


if __name__ == "__main__":
    flags.DEFINE_string(
        "output", None, "A folder for these flags' results, to resume from.", required=True
    )
    flags.DEFINE_list("parts", list(PARTS), "What to measure. A finished part is only printed.")
    flags.DEFINE_string("file", None, "Sentences, for llama_cpp and prefixes.")
    flags.DEFINE_integer("count", 40, "Sentences taken from the start of the file.", lower_bound=1)
    flags.DEFINE_string("model", "HuggingFaceTB/SmolLM2-135M", "For the sentences.")
    flags.DEFINE_list("margins", "0.1,2", "Of the fits for llama.cpp.")
    flags.DEFINE_string("prompt", None, "What those sentences follow, after the start token.")
    flags.DEFINE_list("quantizations", "Q8_0,Q4_K_M,Q4_0", "llama.cpp's types, beside F32.")
    flags.DEFINE_float("margin", None, "Of the fits for PEFT and transformers.")
    flags.DEFINE_string("dtype", "float32", "In which those two hold the model.")
    flags.DEFINE_string("prefix_site", "prefix:8", "Of the fits for PEFT.")
    flags.DEFINE_integer("prefix_tokens", 16, "Those fits are slow, so they skip longer sentences.")
    flags.DEFINE_string("answers", "examples/answers.jsonl", "Rows of set, question and text.")
    flags.DEFINE_string("chat_model", "HuggingFaceTB/SmolLM2-135M-Instruct", "For the answers.")
    launching.define_reading_flags()
    launching.launch(run)
