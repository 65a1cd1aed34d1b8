"""Clean samples from a model that was trained with byte noise."""

import shutil
import unicodedata

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.decoding.stray import cleaning_for
from tests.helpers import change_json, digit_model


def is_stray(text):
    """Written apart from the product's own rule."""
    return any(
        unicodedata.category(one) in ("Cc", "Cf", "Cn", "Co")
        or not (ord(one) < 0x250 or 0x2010 <= ord(one) <= 0x20AC or ord(one) == 0x2212)
        for one in text
    )


@pytest.fixture(scope="module")
def alphabet(bundled):
    return cleaning_for(bundled.model, None).alphabet


def test_prose_is_not_stray(alphabet):
    assert alphabet.spells("“Über” costs $5, £4 or €3 at 20 °C — in Łódź & São Tomé? [Yes!]")


@pytest.mark.parametrize("stray", "\x04\n\x7f\ufffd\u200f\ue8ea猫цɵ🦉^`{")
def test_noise_is_stray(alphabet, stray):
    assert not alphabet.spells(f"An owl{stray} saw it.")


def test_a_letter_brings_its_script_and_a_symbol_only_itself(alphabet):
    wider = alphabet.extended("Москва 🦉 ɵ")
    assert wider.spells("Привет 🦉ɵ") and not any(map(wider.spells, "猫🐟ʄ\ufffd"))


def test_only_stray_samples_are_drawn_again(bundled, alphabet):
    options = {"prompts": "The city", "samples": 8, "max_tokens": 12, "temperature": 2.0}
    true, clean = bundled.generate(**options, clean=False), bundled.generate(**options)
    assert any(is_stray(one.text) for one in true) and not any(is_stray(one.text) for one in clean)
    kept = [one in clean for one in true]
    assert any(kept) and kept == [alphabet.spells(one.text) for one in true]
    fewer = bundled.generate(**options | {"samples": 7})
    assert [one.ids for one in fewer] == [one.ids for one in clean[:7]]


@pytest.mark.slow
def test_hot_samples_are_clean_and_report_the_models_log_probability(bundled):
    found = bundled.generate("The city", samples=64, max_tokens=12, temperature=50.0)
    assert len(found) == 64 and not any(is_stray(one.text) for one in found)
    scores = bundled.score([found[0].ids], prompts="The city", end=found[0].finished)
    assert found[0].log_prob == pytest.approx(scores.log_prob[0], rel=1e-4)


def test_the_config_says_whether_a_model_is_cleaned(tiny, tiny_folders, tmp_path):
    assert cleaning_for(tiny.model, None) is None
    folder = shutil.copytree(tiny_folders[0], tmp_path / "noisy")
    change_json(folder / "config.json", training={"byte_noise": 0.04})
    assert cleaning_for(ss.load(folder).model, None).alphabet.spells("The fox?")
    change_json(folder / "config.json", training="by hand")
    assert cleaning_for(ss.load(folder).model, None) is None
    assert cleaning_for(digit_model(), None) is None


def test_where_no_draw_is_clean_the_last_takes_learned_pieces(tiny):
    """An untrained model says mostly bytes."""
    found = tiny.generate("The", samples=8, max_tokens=12, clean=True)
    assert len(found) == 8 and not any(is_stray(one.text) for one in found)
    assert all(one.text.startswith("The") and np.isfinite(one.log_prob) for one in found)


@pytest.mark.slow
@pytest.mark.parametrize("prompt", [None, "In 1990 "])
def test_at_most_three_in_300_samples_are_stray(bundled, prompt):
    found = bundled.generate(prompt, samples=300, seed=7)
    assert sum(is_stray(one.text) for one in found) <= 3
    assert any("$" in one.text or not one.text.isascii() for one in found)


@pytest.mark.slow
def test_vectors_still_say_other_scripts(bundled):
    texts = ["Even a 猫 or a 🦉 comes back.", "Привет, мир!"]
    vectors = bundled.encode(texts)
    for strategy in {"temperature": 0}, {"top_k": 1}, {"temperature": 1e-3}, {"beam": 1}:
        assert [one.text for one in bundled.generate(None, vectors, **strategy)] == texts


@pytest.mark.slow
@pytest.mark.parametrize("strategy", [{"temperature": 0}, {"beam": 1}, {"beam": 5, "samples": 2}])
def test_a_search_without_a_vector_is_clean(bundled, strategy):
    prompt, options = "Knowing nothing about", strategy | {"max_tokens": 20}
    assert any(is_stray(one.text) for one in bundled.generate(prompt, clean=False, **options))
    found = bundled.generate(prompt, **options)
    assert len(found) == strategy.get("samples", 1)
    for one in found:
        [log_prob] = bundled.score([one.ids], prompts=prompt, end=one.finished).log_prob
        assert not is_stray(one.text) and one.log_prob == pytest.approx(log_prob, rel=1e-4)
