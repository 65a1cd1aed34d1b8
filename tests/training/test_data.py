import gzip

import numpy as np
import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.text.preprocessing import Preprocessing
from sentspace_jax.training import corpora
from sentspace_jax.training.byte_noise import add_byte_noise
from sentspace_jax.training.corpora import TrainingText, make_corpora, tokenize_to_disk
from sentspace_jax.training.data import Batches, hold_out
from sentspace_jax.training.kept_files import KeptFiles
from tests.helpers import CORPUS, small_tokenizer

TEXTS = [" ".join(CORPUS[start : start + 1 + start % 5]) for start in range(50)]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(corpora, "_CHUNK_SENTENCES", 7)
        corpus = tokenize_to_disk([*TEXTS, "#" * 99], small_tokenizer(), 90, "train", folder)
    assert len(corpus) == 50 and corpus.tokens.nbytes == 2 * corpus.offsets[-1]
    assert not list(folder.iterdir())
    return corpus


def prepare(folder, path, **changes):
    settings = ss.TrainingSettings.create(byte_noise=0.0, **changes)
    text = TrainingText([path], None, Preprocessing(lowercase=settings.lowercase))
    return make_corpora(text, settings, KeptFiles(folder, resuming=False), progress=False)


def texts_of(corpus):
    return [corpus.tokenizer.decode(corpus[index]) for index in range(len(corpus))]


def test_the_corpus_gives_its_sentences_back(stored):
    assert texts_of(stored) == TEXTS


@given(st.integers(1, 9), st.integers(0, 99), st.integers(0, 40))
def test_an_epoch_holds_each_sentence_once_and_resumes_anywhere(stored, size, seed, step):
    batches = Batches(stored, size, rows=size + 1, seed=seed)
    seen = []
    for tokens, sentence_ids, _ in batches.epoch(1):
        for targets, length, index in zip(tokens.targets, tokens.length, sentence_ids, strict=True):
            if length:
                assert targets[:length].tolist() == [*stored[index], 2]
                assert len(targets) < 1.5 * length + 8
                seen.append(index)
    assert sorted(seen) == list(range(50)) != seen
    whole = batches.from_step(0)
    expected = [next(whole) for _ in range(step + 1)][-1]
    np.testing.assert_array_equal(next(batches.from_step(step)).sentence_ids, expected.sentence_ids)


def test_held_out_sentences_are_not_trained_on(tmp_path):
    path = tmp_path / "text.gz"
    path.write_bytes(gzip.compress("\n".join(CORPUS).encode()))
    train, dev = map(texts_of, prepare(tmp_path, path, lowercase=True)[1:])
    assert len(dev) == 4
    assert sorted(train + dev) == sorted(text.lower() for text in CORPUS)


def test_an_example_that_does_not_fit_passes_its_turn_to_be_held_out():
    dev = []
    train = list(hold_out(range(50), 50, dev, "pair", fits=lambda number: number != 20))
    assert dev == [0, 21, 40] and sorted(train + dev) == list(range(50))
    with pytest.raises(ss.InputError, match="at least 2 pairs"):
        list(hold_out([0], 1, [], "pair"))


def test_a_small_corpus_gets_the_vocabulary_it_can_and_says_so(tmp_path, caplog):
    path = tmp_path / "text.txt"
    path.write_text("\n".join([*CORPUS[:20], "word " * 1200]))
    tokenizer, *_ = prepare(tmp_path, path, vocab_size=20_000)
    assert f"yields {tokenizer.vocab_size} pieces, not the 20,000" in caplog.text
    assert "left out 1 of 20 train sentences: over the limit of 100 tokens" in caplog.text


def test_one_long_line_names_the_limit(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("word " * 1200)
    with pytest.raises(ss.InputError, match="limit of 100 tokens"):
        prepare(tmp_path, path)


def test_byte_noise_reaches_every_byte_that_text_can_need():
    noisy = list(add_byte_noise(["a b"] * 40_000, share=0.5, seed=0))
    assert 0.48 < noisy.count("a b") / len(noisy) < 0.52
    possible = {byte for byte in range(0xF5) if not bytes([byte]).isalnum()} - {0xC0, 0xC1}
    assert possible <= set("".join(noisy).encode())
    assert noisy[:99] == list(add_byte_noise(["a b"] * 99, share=0.5, seed=0))
