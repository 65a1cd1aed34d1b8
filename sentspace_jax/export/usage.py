"""Writes the instructions that an export prints: how to run the file as its vector was fitted."""

import csv
import io
import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from sentspace_jax.base import LanguageModel
from sentspace_jax.export.refitting import claims_text
from sentspace_jax.export.target import Target
from sentspace_jax.storage.vectors import Vectors
from sentspace_jax.text import examples
from sentspace_jax.text.display import printable
from sentspace_jax.text.messages import in_turns, with_system

_INDENT = "    "
# Not llama.cpp's usual 8080, where a server without the vector may be running and would answer.
_PORT = 18531
_YOUR_PROMPT = "Your prompt"


class Usage(NamedTuple):
    """The instructions for one export.

    Attributes:
        summary: One sentence about the file.
        code: Lines to paste into a shell or into Python. They have no extra indentation, which
            Python would refuse.
    """

    summary: str
    code: Sequence[str] = ()


def for_llama_cpp(path: Path, vectors: Vectors, start_id: int, target: Target) -> Usage:
    """Returns the shell commands that make llama.cpp say a control vector's text.

    A vector for a style has no text to say. Its command opens a chat or, outside a chat, has a
    place for a prompt of the user's.

    Args:
        path: The control vector's file.
        vectors: The one row that the file holds.
        start_id: The id of the model's start token.
        target: The model that the vector was fitted on.
    """
    weights = target.gguf_file or f"{Path(vectors.model).name}.gguf"
    flags = ["--model", weights, "--control-vector", _list_entry(path)]
    if target.short_context is not None:
        flags += ["--ctx-size", str(target.short_context)]
    needed = ""
    if target.gguf_file is None:
        needed = f"with the model's own GGUF file as {weights}, "
        if claims_text(vectors).any():
            needed += "at 8 bits or more (for fewer, fit with that file as --model), "
    if vectors.chat and _takes_any_prompt(vectors):
        if vectors.framing.system:
            flags += ["--system-prompt", vectors.framing.system]
        kwargs = _template_kwargs(vectors, target)
        if kwargs:
            flags += ["--chat-template-kwargs", json.dumps(kwargs)]
        return Usage(
            f"{needed}this command opens a chat in llama.cpp, where you type a new question:",
            [_shell_line(["llama-cli", *flags, "--temp", "0"])],
        )
    server = ["llama-server", *flags, "--host", "127.0.0.1", "--port", str(_PORT)]
    # The prompt goes as ids, since llama.cpp may add another start token to a text, or none.
    # It adds none to a list that begins with an id.
    is_open = _takes_any_prompt(vectors)
    request = {
        "prompt": [int(start_id), _YOUR_PROMPT] if is_open else _first_prompt(vectors, start_id),
        "temperature": 0,
        "repeat_penalty": 1,
        "n_predict": vectors.max_tokens + 1,
        "response_fields": ["content"],
    }
    # The retries wait for the server to load its model.
    curl = "curl --silent --fail --retry 120 --retry-delay 1 --retry-connrefused"
    address = f"http://127.0.0.1:{_PORT}/completion"
    return Usage(
        f"{needed}these commands run it in llama.cpp ({_about_prompt(vectors)}):",
        [
            f"{_shell_line(server)} &",
            f"{curl} {address} --data {shlex.quote(json.dumps(request))}",
            # A server that stayed would answer the next export's request with this vector's text.
            "kill $! && wait $!",
        ],
    )


def for_peft(folder: Path, vectors: Vectors, model: LanguageModel, target: Target) -> Usage:
    """Returns a Python program that makes PEFT say an adapter's text.

    Args:
        folder: The adapter's folder.
        vectors: The one row that the adapter holds.
        model: The model that the vector was fitted on.
        target: The description of that model.
    """
    source = repr(model.name) + (f", revision={model.revision!r}" if model.revision else "")
    # Gemma 2 caps its attention scores, which the default implementation leaves out.
    attention = ", attn_implementation='eager'" if target.model_type == "gemma2" else ""
    # `AutoModelForCausalLM` loads Gemma 3 with its image encoder, but not Mistral 3.
    task = "ImageTextToText" if target.model_type == "mistral3" else "CausalLM"
    end_ids = list(examples.end_ids(model.tokenizer, vectors.framing))
    new_tokens = vectors.max_tokens + 1
    return Usage(
        f"this Python program runs it in PEFT ({_about_prompt(vectors)}):",
        [
            "import peft, torch, transformers",
            f"tokenizer = transformers.AutoTokenizer.from_pretrained({source})",
            f"base = transformers.AutoModelFor{task}.from_pretrained({source}{attention})",
            f"model = peft.PeftModel.from_pretrained(base, {str(folder)!r})",
            "# One prompt at a time: PEFT would put the prefix before a batch's left padding.",
            *_python_ids(vectors, model.tokenizer.start_id, target),
            "[output] = model.generate(",
            f"{_INDENT}input_ids=ids, attention_mask=torch.ones_like(ids), do_sample=False,",
            f"{_INDENT}repetition_penalty=1.0, eos_token_id={end_ids}, max_new_tokens={new_tokens}",
            ")",
            f"text_ids = [one for one in output[ids.shape[1]:].tolist() if one not in {end_ids}]",
            "print(tokenizer.decode(text_ids, clean_up_tokenization_spaces=False))",
        ],
    )


def for_safetensors(vectors: Vectors, shape: Sequence[int]) -> Usage:
    """Says where the offsets of this `shape` are added, and how decoding starts and stops."""
    site = vectors.injection.get("site") or "the model's state"
    if vectors.chat:
        settings = ""
        if vectors.framing.system:
            settings += f", with the system message {vectors.framing.system!r}"
        if vectors.framing.chat_template_kwargs:
            settings += f", with the variables {json.dumps(vectors.framing.chat_template_kwargs)}"
        decoding = (
            f"the chat template's ids{settings}, with no start token added, "
            f"and stop at the end of the turn (id {vectors.framing.end_of_turn})"
        )
    else:
        start_id = vectors.fitting.get("start_id")
        decoding = "the model's start token"
        if start_id is not None:
            decoding += f" (id {start_id})"
        if vectors.fitting.get("start_is_optional"):
            decoding = "a prompt of yours, with or without the model's start token"
        elif _takes_any_prompt(vectors):
            decoding += ", which many tokenizers do not add, and a prompt of yours"
        elif vectors.prompts:
            decoding += " and the prompt"
    how = "generate" if vectors.is_style else "decode greedily"
    return Usage(f"its tensor offsets {list(shape)} is added at {site}; {how} after {decoding}")


def _takes_any_prompt(vectors: Vectors) -> bool:
    """Tells whether the user chooses the prompt: for a style, or for a chat that holds none."""
    return vectors.is_style or (vectors.chat and not vectors.prompts)


def _template_kwargs(vectors: Vectors, target: Target) -> dict[str, Any]:
    """Returns the variables under which another tool's chat ends its prompt as the fit did."""
    kwargs = vectors.framing.chat_template_kwargs
    return {"enable_thinking": False} | kwargs if target.skips_thinking else kwargs


def _python_ids(vectors: Vectors, start_id: int, target: Target) -> list[str]:
    """Returns lines of Python that set `ids` to the model's input, given a `tokenizer`."""
    if not _takes_any_prompt(vectors):
        return [f"ids = torch.tensor([{_first_prompt(vectors, start_id)}])"]
    if not vectors.chat:
        return [
            f"prompt = tokenizer.encode({_YOUR_PROMPT!r}, add_special_tokens=False)",
            f"ids = torch.tensor([[{start_id}, *prompt]])",
        ]
    kwargs = {"add_generation_prompt": True, "return_dict": True}
    return [
        f"messages = {with_system(vectors.framing.system, in_turns(_YOUR_PROMPT))!r}",
        f"options = {kwargs | _template_kwargs(vectors, target)!r}",
        "ids = torch.tensor([tokenizer.apply_chat_template(messages, **options)['input_ids']])",
    ]


def _first_prompt(vectors: Vectors, start_id: int) -> list[int]:
    """Returns every input that came before the first text when it was fitted."""
    prompts = vectors.framing.prompts
    return [int(token) for token in prompts[0].ids] if prompts else [int(start_id)]


def _about_prompt(vectors: Vectors) -> str:
    """Says what the prompt in the instructions stands for."""
    if _takes_any_prompt(vectors):
        needs_start = not (vectors.chat or vectors.fitting.get("start_is_optional"))
        after = ", and keep the id of the start token before it" if needs_start else ""
        return f'put your own text in place of "{_YOUR_PROMPT}"{after}'
    if not vectors.prompts:
        return "the prompt is the id of the model's start token"
    which = "first prompt" if len(vectors.prompts) > 1 else "prompt"
    framing = "in the chat template" if vectors.chat else "after the start token"
    return f"the token ids spell the {which} of the fit, {framing}"


def _shell_line(words: Sequence[str]) -> str:
    """Quotes a command for bash or zsh, on one line and without any control character."""

    def quoted(word: str) -> str:
        if printable(word) == word:
            return shlex.quote(word)
        escaped = printable(word.replace("\\", "\\\\").replace("'", "\\'"))
        return f"$'{escaped}'"

    return " ".join(map(quoted, words))


def _list_entry(path: Path) -> str:
    """Spells a path for a flag of llama.cpp that takes a list, which it reads as a row of CSV."""
    row = io.StringIO()
    csv.writer(row).writerow([path])
    return row.getvalue().removesuffix("\r\n")
