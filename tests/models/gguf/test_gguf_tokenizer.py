"""A GGUF model's tokenizer and chat template give the ids that llama.cpp gives."""

import json

import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.models.gguf.pre_tokenizers import PRE_TOKENIZERS
from sentspace_jax.space.prompts import read_prompts
from tests.gguf_models import END, END_OF_TURN, START, TEMPLATE, TOKENS, TURN, tiny_gguf
from tests.models.gguf import references, vocabularies


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    return {
        kind: vocabularies.read(vocabularies.write(folder / f"{kind}.gguf", kind))
        for kind in vocabularies.KINDS
    }


def test_every_set_of_patterns_is_tested():
    tested = {PRE_TOKENIZERS[kind] for kind in vocabularies.KINDS if kind in PRE_TOKENIZERS}
    assert tested == set(PRE_TOKENIZERS.values())


@pytest.mark.parametrize("kind", vocabularies.KINDS)
def test_ids_are_those_of_llama_tokenize(tokenizers, kind):
    expected = json.loads(references.TOKEN_IDS.read_text())[kind]
    assert tokenizers[kind].encode(vocabularies.TEXT) == expected


@given(
    kind=st.sampled_from(vocabularies.KINDS),
    pieces=st.lists(st.sampled_from(vocabularies.PIECES) | st.text(max_size=3), max_size=12),
)
def test_any_text_comes_back_and_holds_no_end_token(tokenizers, kind, pieces):
    text = "".join(pieces).replace("▁", "")  # which SentencePiece reads as a space
    tokenizer = tokenizers[kind]
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not {tokenizer.start_id, *tokenizer.end_ids} & set(ids)


def test_a_text_ends_at_the_files_end_token_or_wherever_llama_cpp_stops(tmp_path):
    tokenizer = ss.load(tiny_gguf(tmp_path / "m.gguf")).model.tokenizer
    assert (tokenizer.start_id, tokenizer.end_ids) == (START, (END, END_OF_TURN))
    unnamed = {"tokenizer.ggml.bos_token_id": None, "tokenizer.ggml.eos_token_id": END_OF_TURN}
    tokenizer = ss.load(tiny_gguf(tmp_path / "n.gguf", metadata=unnamed)).model.tokenizer
    assert (tokenizer.start_id, tokenizer.end_ids) == (END_OF_TURN, (END_OF_TURN, END))


@pytest.mark.parametrize(
    ("metadata", "start"),
    [
        ({}, []),
        ({"tokenizer.ggml.add_bos_token": True}, [START]),
        ({"tokenizer.ggml.pre": "llama-bpe"}, [START]),
        ({"tokenizer.ggml.pre": "llama-bpe", "tokenizer.ggml.add_bos_token": False}, []),
        ({"tokenizer.chat_template": "{{ bos_token }}" + TEMPLATE}, [START]),
        (
            {
                "tokenizer.chat_template": "{{ bos_token }}" + TEMPLATE,
                "tokenizer.ggml.add_bos_token": True,
            },
            [START],
        ),
    ],
)
def test_a_chat_begins_with_one_start_token_where_llama_cpp_puts_one(tmp_path, metadata, start):
    model = ss.load(tiny_gguf(tmp_path / "m.gguf", metadata=metadata)).model
    [prompt] = read_prompts(model, ["Hi"], chat=True)
    user = [TURN, *map(TOKENS.index, "userĊHi"), END_OF_TURN, TOKENS.index("Ċ")]
    assert list(prompt.ids) == [*start, *user, TURN, *map(TOKENS.index, "assistantĊ")]
    assert prompt.end_of_turn == END_OF_TURN


def test_a_chat_needs_a_template(tmp_path):
    space = ss.load(tiny_gguf(tmp_path / "m.gguf", metadata={"tokenizer.chat_template": None}))
    with pytest.raises(ss.InputError, match="has no chat template"):
        space.score(["a"], prompts=["Hi"], chat=True)
