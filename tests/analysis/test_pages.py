"""The pages in a real browser: Chromium or Chrome, found on PATH."""

import dataclasses
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import sentspace_jax as ss
from sentspace_jax.analysis import neurons
from tests.helpers import digit_model, digit_vector

HOSTILE = '<script>document.title="x"</script><img src=x> &amp;  "猫" $a$'


@pytest.fixture(scope="module")
def browser():
    found = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not found:
        pytest.skip("neither chromium nor google-chrome is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found)


@pytest.fixture
def show(browser, tmp_path):
    tab = browser.new_page()

    def show(page, inline=False):
        if inline:  # without the document's own policy, as in a notebook
            tab.set_content(page._repr_html_())
        else:
            page.save(tmp_path / "page.html")
            tab.goto((tmp_path / "page.html").as_uri())
        return tab

    yield show
    tab.close()


def grounds(tokens):
    return tokens.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")


@pytest.mark.parametrize("inline", [False, True])
def test_any_text_stays_text(tiny, show, inline):
    space = ss.load(dataclasses.replace(tiny.model, name="</title><script>0</script>"))
    vectors = space.encode([HOSTILE, HOSTILE * 9], steps=0)
    for page, copies in (
        (neurons.unit_page(space, HOSTILE, "c2:1", vectors[0]), 2),
        (neurons.recovery_page(space, [HOSTILE, HOSTILE * 9], vectors), 3),
    ):
        tab = show(page, inline)
        assert tab.locator("script, img").count() == 0
        assert tab.locator(".text").all_inner_texts().count(HOSTILE) == copies
        assert space.model.name in tab.locator("h2").inner_text()


def test_control_characters_are_spelled_out():
    html = neurons.Page("\x1b[2J", ["<b>\u202e"]).html
    assert "<h2>\\x1b[2J</h2>" in html and "&lt;b&gt;\\u202e" in html


def test_colours_follow_the_activation_with_and_without_z(show):
    z = digit_vector("010") - digit_vector("001")
    tab = show(neurons.unit_page(ss.load(digit_model()), "010", "features:1", z))
    without, steered = (grounds(row.locator(".token")) for row in tab.locator(".entry .row").all())
    assert all(ground.endswith(", 0)") for ground in [*without, steered[2]])
    assert steered[:2] == ["rgba(230, 97, 1, 0.75)", "rgba(33, 102, 222, 0.75)"]


def test_the_recovery_page_marks_where_a_text_went_wrong(show):
    space, texts = ss.load(digit_model()), ["012", "0123"]
    vectors = space.encode(
        texts, init=np.stack([digit_vector("012"), digit_vector("0133")]), steps=0
    )
    right, wrong = show(neurons.recovery_page(space, texts, vectors)).locator(".entry").all()
    assert right.locator(".wrong").count() == 0
    marked = wrong.locator(".wrong").first
    assert (marked.inner_text(), marked.get_attribute("title")) == ("2", "-5.00")
    assert wrong.locator("s").inner_text() == "33"
    assert "first error\ntoken 3: 2 is beaten by 3 (margin -5.00)" in wrong.inner_text()
    assert "closest" in right.inner_text() and "beaten" not in right.inner_text()
    with pytest.raises(ss.InputError, match="vector 0 was not fitted"):
        neurons.recovery_page(space, texts[::-1], vectors)


def test_a_legend_has_the_colours_of_its_tokens_and_fits_a_phone(show):
    space, texts = ss.load(digit_model()), ["012", "0123"]
    vectors = space.encode(texts, init=np.stack([digit_vector("012")] * 2), steps=0)
    tab = show(neurons.recovery_page(space, texts, vectors))
    assert "token 4: 3 is beaten by the end token" in tab.inner_text("body")
    margins = tab.locator(".scale").first.locator("span")
    assert margins.all_inner_texts() == ["-5", "-2.5", "0", "2.5", "5"]
    assert grounds(margins)[0] == grounds(tab.locator(".wrong"))[0]
    assert grounds(margins)[-1] == grounds(tab.locator(".token"))[0]
    tab.set_viewport_size({"width": 340, "height": 600})
    assert tab.evaluate("document.documentElement.scrollWidth") <= 340


def test_a_unit_page_names_and_shows_the_property(show):
    space, texts = ss.load(digit_model()), ["010", "101"]
    units = neurons.find_units(space, texts, "position", top=1)
    tab = show(neurons.unit_page(space, texts, units))
    assert "position in its text" in tab.inner_text("p")
    assert "correlation with position" in tab.inner_text("body")
    shown = tab.locator(".entry .row").first.locator(".token")
    assert [float(one.get_attribute("title")) for one in shown.all()] == [0, 1, 2]
    tab = show(neurons.unit_page(space, texts, "features:1", tracked=[3, 7]))
    assert tab.locator(".scale").first.locator("span").all_inner_texts() == ["3", "7"]
