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
    assert ss.make_recipe(margin=0.1, model=digit_model()) == ss.make_recipe(model=digit_model())
    z = ss.load(digit_model()).encode("0123", recipe=recipe).z.reshape(12, 5)[:5]
    leads = np.diff(np.sort(z)[:, -2:]).ravel()
    assert leads[:2].min() >= 5.8 > leads[2:].min() >= 2
