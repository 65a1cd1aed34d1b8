import dataclasses

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.fit.presets import parse_recipe
from tests.helpers import digit_model

OWN = """
import optax
import sentspace_jax as ss

class Wide(ss.Margin):
    lead: float = 3.0

adamw = optax.adamw(0.5)
"""


def test_a_part_in_a_file_of_its_own_is_named_by_its_import_path(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    recipe = parse_recipe("fast:objective=own_parts.Wide:solver=own_parts.adamw")
    assert (recipe.record().objective_settings["lead"], recipe.record().solver) == (
        3.0,
        "OptaxSolver",
    )
    assert ss.load(digit_model()).encode("0123", recipe=recipe).recovered.all()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lion", "one of polyak, adam, cg"),
        ("nowhere.Lion", "No module named 'nowhere'"),
        ("optax.Lion", "no attribute 'Lion'"),
        ("optax.adam", "a pytree with step"),
        ("sentspace_jax.Recipe", "missing 5 required"),
        ("./lion.py", "cannot make the solver ./lion.py"),
    ],
)
def test_a_name_that_makes_no_solver_is_refused(name, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.make_recipe(solver=name)


@pytest.mark.parametrize("beam", [1, 3])
def test_a_fit_stops_only_once_every_token_leads_by_the_margin(beam):
    vectors = ss.load(digit_model()).encode(["0123", "33"], margin=4, beam=beam)
    assert vectors.recovered.all() and vectors.margin.min() >= 4
    assert vectors.fitting["objective_settings"]["lead"] > vectors.fitting["safe_margin"] == 4


@pytest.mark.parametrize("margin", [-1, float("nan"), "2"])
def test_a_margin_is_a_number_from_zero_up(margin):
    with pytest.raises(ss.InputError, match="margin must be"):
        ss.make_recipe(margin=margin)


def test_a_transformers_first_two_tokens_get_a_wider_margin(tiny_llama):
    recipe = ss.make_recipe(margin=2, model=ss.load(tiny_llama).model)
    assert recipe.start_margin == pytest.approx(3.8)
    assert ss.make_recipe(margin=8, model=ss.load(tiny_llama).model).start_margin == 4
    assert ss.make_recipe(margin=0.1, model=digit_model()) == ss.make_recipe(model=digit_model())
    z = ss.load(digit_model()).encode("0123", recipe=recipe).z.reshape(12, 5)[:5]
    leads = np.diff(np.sort(z)[:, -2:]).ravel()
    assert leads[:2].min() >= 5.8 > leads[2:].min() >= 2


def test_the_stored_record_has_every_field_of_a_recipe():
    recipe = ss.make_recipe()
    fields = {field.name for field in dataclasses.fields(recipe)}
    assert set(recipe.record().to_json()) == fields | {"objective_settings", "solver_settings"}


def test_help_gives_the_meaning_of_every_field():
    for field in dataclasses.fields(ss.Recipe):
        assert f"\n    {field.name}: " in ss.Recipe.__doc__


@pytest.mark.parametrize("field", dataclasses.fields(ss.Recipe), ids=lambda field: field.name)
def test_every_field_is_a_keyword_and_a_text_option_with_a_check(field):
    values = {"objective": "likelihood", "solver": "adam", "corruption": 0.5}
    values |= {"early_stop": False, "precondition": False, "penalty": "jax.numpy.var"}
    value = values.get(field.name, 7)
    recipe = ss.make_recipe(**{field.name: value})
    assert getattr(recipe, field.name) != getattr(ss.make_recipe(), field.name)
    assert parse_recipe(f"fast:{field.name}={str(value).lower()}") == recipe
    with pytest.raises(ss.InputError, match=f"^{field.name} must be"):
        ss.make_recipe(**{field.name: float("nan")})


def test_an_unknown_option_is_refused_with_the_choices():
    with pytest.raises(TypeError, match=r"'step'.* steps, .* margin"):
        ss.make_recipe(step=None)
    with pytest.raises(ss.InputError, match=r" steps, .* margin, rate, not 'step'"):
        parse_recipe("fast:step=3")


def test_a_field_that_is_given_wins_over_one_that_another_option_implies(tiny_llama):
    assert ss.make_recipe(corruption=0.3).regularizing_steps == 16
    assert ss.make_recipe(corruption=0.3, regularizing_steps=50).regularizing_steps == 50
    assert ss.make_recipe(objective="likelihood").softening == 0
    assert ss.make_recipe(objective="likelihood", softening=2).softening == 2
    model = dataclasses.replace(ss.load(tiny_llama).model, default_margin=1.0)
    assert ss.make_recipe(model=model, start_margin=0.5).start_margin == 0.5
    expected = dataclasses.replace(ss.make_recipe(model=model), safe_margin=0.5)
    assert ss.make_recipe(model=model, safe_margin=0.5) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"solver": "cg", "shortlist": 8}, "a line search needs a fixed loss"),
        ({"noise": 1, "early_stop": False}, "need early_stop"),
        ({"margin": 1, "safe_margin": 2}, "only one of them"),
    ],
)
def test_options_that_do_not_go_together_are_refused(options, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.make_recipe(**options)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (384, 2, 3.5, 4, 1.5)),
        ({"early_stop": False}, (384, 2, 1, 4, 1.5)),
        ({"objective": ss.Likelihood()}, (0, 0, 1, 0, 0)),
        ({"solver": ss.ConjugateGradient(), "shortlist": 0, "logit_bias": 0}, (0, 0, 1, 0, 0)),
    ],
)
def test_a_fit_takes_only_the_shortcuts_that_suit_its_recipe(changes, expected):
    recipe = dataclasses.replace(ss.make_recipe(logit_bias=2), **changes).effective()
    shortcuts = "shortlist", "logit_bias", "logit_scale", "softening", "normalization"
    assert tuple(getattr(recipe, name) for name in shortcuts) == expected
