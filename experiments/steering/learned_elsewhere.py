"""Runs one learned pirate vector in `transformers` at bfloat16, and in llama.cpp on a GGUF file.

Each tool answers the pirate's test questions greedily, through its own chat template and tokenizer.
A JSON row for each tool counts the answers that are styled, right, and both.
"""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching
from common.launching import FLAGS
from sentspace_jax.errors import needs_extra
from steering import llama_cpp_tools, steering_data as data


def in_transformers(vector: ss.Vectors, questions: Sequence[str]) -> list[str]:
    """Answers the questions under the vector, with its model in PyTorch at bfloat16."""
    with needs_extra("torch", "running a model in transformers"):
        import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(vector.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(vector.model, dtype="bfloat16")
    answers = []
    with ss.torch.steered(model, vector):
        for question in questions:
            inputs = tokenizer.apply_chat_template(
                [{"role": "user", "content": question}],
                add_generation_prompt=True,
                return_tensors="pt",
            )
            [ids] = model.generate(**inputs, do_sample=False, max_new_tokens=data.PIRATE_TOKENS)
            new_ids = ids[inputs["input_ids"].shape[1] :]
            answers.append(tokenizer.decode(new_ids, skip_special_tokens=True))
    return answers


def in_llama_cpp(vector: ss.Vectors, questions: Sequence[str]) -> list[str]:
    """Answers the questions under the vector, with the file --gguf in llama-server."""
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "vector.gguf")
        ss.export_vectors(vector, exported, format="gguf")
        with llama_cpp_tools.serve(Path(FLAGS.gguf), exported) as server:
            return [server.reply(question, data.PIRATE_TOKENS) for question in questions]


def run() -> None:
    """Prints a row for each of --tools."""
    vector = FLAGS.strength * ss.Vectors.load(FLAGS.vector)
    test = data.read_pirate(launching.EXAMPLES, "test")
    tools = {"transformers": in_transformers, "llama.cpp": in_llama_cpp}
    for name in FLAGS.tools:
        styled, right = data.judge_pirate(test, tools[name](vector, test["prompt"]))
        counts = {"styled": styled.sum(), "right": right.sum(), "both": (styled & right).sum()}
        print(json.dumps({"tool": name, "of": len(styled)} | counts, default=int), flush=True)


if __name__ == "__main__":
    flags.DEFINE_string("vector", None, "A vector that was learned in a chat.", required=True)
    flags.DEFINE_string("gguf", None, "The vector's model as a GGUF file.", required=True)
    flags.DEFINE_float("strength", 1.0, "Multiplies the vector. At 0 the model is the plain one.")
    flags.DEFINE_multi_enum(
        "tools", ["transformers", "llama.cpp"], ["transformers", "llama.cpp"], "The tools to try."
    )
    launching.launch(run)
