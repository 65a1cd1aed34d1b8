"""Tiny GGUF tokenizers, whose ids for `TEXT` depend on how that text is split and merged."""

import collections
import itertools

from sentspace_jax.models.gguf.header import read_header
from sentspace_jax.models.gguf.tokenizer import read_tokenizer
from sentspace_jax.text.tokenizer import PretrainedTokenizer
from tests import gguf_models

PIECES = (
    *(
        " ",
        "  ",
        "     ",
        "\n",
        "\n\n",
        "\r\n",
        "\t",
        "'s",
        "'LL",
        "1",
        "23456",
        "٣",
        "the",
        "iPhone",
    ),
    *(
        "WORLD",
        "Éé",
        "e\u0301",
        "ПриВет",
        "日本",
        "🙂",
        ".",
        "!\n/",
        "+=",
        "$",
        "\u00a0",
        "<think>",
    ),
    *("<|im_end|>", "</s>", "aaaaa"),
)
TEXT = "".join(PIECES) + "".join(
    PIECES[7 * step % len(PIECES)] + PIECES[step] for step in range(29)
)
# One name for each set of patterns, and the ways of using SentencePiece.
KINDS = (
    *("default", "gpt-2", "smollm", "dbrx", "llama-bpe", "qwen2", "tekken", "gpt-4o"),
    *("deepseek-coder", "sentencepiece", "gemma", "phi-3", "equal-scores"),
)
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


def _merges(symbols):
    """Lists the neighbours in the text, the most frequent first, and then some longer tokens."""
    counts = collections.Counter(itertools.pairwise(symbols))
    pairs = [pair for pair, _ in counts.most_common()]
    triples = dict.fromkeys(zip(symbols, symbols[1:], symbols[2:], strict=False))
    return pairs + [(first + second, third) for first, second, third in triples]


def _byte_level(name):
    # GPT-2 spells each visible byte as itself, and numbers the others from U+0100.
    hidden = [*range(33), *range(127, 161), 173]
    alphabet = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    merges = _merges([alphabet[byte] for byte in TEXT.encode()])
    # No merge makes the last two, so only a tokenizer that takes whole words gives them.
    tokens = [*alphabet, *map("".join, merges), "WORLD", "Phone"]
    types = dict.fromkeys(tokens, NORMAL) | {"<think>": USER_DEFINED, "[PAD]": UNUSED}
    return types | dict.fromkeys(("<s>", "</s>", "<|im_end|>"), CONTROL), {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": None if name == "default" else name,
        "tokenizer.ggml.merges": [" ".join(merge) for merge in merges],
    }


def _sentencepiece(name):
    symbols = TEXT.replace(" ", "▁").replace("🙂", "").replace("\n", "")
    # As in real vocabularies, no merges spell a special token, which llama.cpp would then give.
    symbols = symbols.replace("<", "").replace(">", "")
    types = {"<unk>": UNKNOWN} | dict.fromkeys(("<s>", "</s>", "<|endoftext|>"), CONTROL)
    types |= {f"<0x{byte:02X}>": BYTE for byte in range(256)}
    types |= dict.fromkeys([*map("".join, _merges(symbols)), *sorted(set(symbols))], NORMAL)
    spaces = ["▁" * count for count in (2, 3, 4)]
    types |= dict.fromkeys(spaces, NORMAL) | {"<|im_end|>": CONTROL}
    if name == "gemma":
        types = {token: kind for token, kind in types.items() if token not in spaces}
        types |= dict.fromkeys(("  ", "   ", "\n", "\n\n", "<think>"), USER_DEFINED)
    # As in Llama 2, all runs of spaces have the same low score.
    scores = [-1e9 if token in spaces else -float(rank) for rank, token in enumerate(types)]
    if name == "equal-scores":  # as llama.cpp's converter writes them without a tokenizer.model
        scores = [-1000.0] * len(types)
    return types, {
        "general.name": name,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.scores": scores,
        "tokenizer.ggml.add_space_prefix": False if name == "gemma" else None,
    }


def write(path, name, **more):
    """Writes a GGUF file with the tokenizer of this kind or pre-tokenizer, and with no weights."""
    is_sentencepiece = name in ("sentencepiece", "gemma", "phi-3", "equal-scores")
    types, own = (_sentencepiece if is_sentencepiece else _byte_level)(name)
    tokens = list(types)
    model, _ = gguf_models.describe("llama")
    metadata = {key: value for key, value in model.items() if not key.startswith("tokenizer.")}
    metadata |= own | {
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": list(types.values()),
        "tokenizer.ggml.bos_token_id": tokens.index("<s>"),
        "tokenizer.ggml.eos_token_id": tokens.index("</s>"),
    }
    return gguf_models.write(path, metadata | more, {})


def read(path):
    """Returns this library's tokenizer for a GGUF file, which needs to have no weights."""
    found = read_tokenizer(read_header(path).metadata)
    return PretrainedTokenizer(
        path, start_id=found.start_id, end_ids=found.end_ids, content=found.content
    )
