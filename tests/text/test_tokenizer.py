import pytest
from hypothesis import given, strategies as st

from sentspace_jax import InputError
from sentspace_jax.text.tokenizer import train_tokenizer
from tests.helpers import AWKWARD_TEXTS, CORPUS, small_tokenizer

texts = st.text() | st.text(" ▁\t\n\r\0a<s>/\U000f0000\ufffd\ufeff⁇")


@pytest.fixture(scope="module", params=["bundled", "trained"])
def tokenizer(request, bundled):
    return bundled.model.tokenizer if request.param == "bundled" else small_tokenizer()


@pytest.mark.parametrize("text", [*AWKWARD_TEXTS, "", " ", " a ", "<s>", "<unk>", "<0x41>"])
def test_awkward_text_stays_text(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not {0, tokenizer.start_id, *tokenizer.end_ids} & set(ids)


@given(texts)
def test_any_text_comes_back(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == text


@given(st.lists(texts, min_size=1))
def test_encode_many_agrees_with_encode(tokenizer, batch):
    assert tokenizer.encode_many(batch) == [tokenizer.encode(text) for text in batch]


def test_too_small_a_vocabulary_names_the_least():
    with pytest.raises(InputError, match=r"needs at least 2\d\d"):
        train_tokenizer(CORPUS, vocab_size=260)
