import pandas as pd
import pytest

import sentspace_jax as ss
from common.comparing import differences
from paper import compare
from tests.analysis.test_recoverability import curve


def test_each_setting_meets_the_baseline_that_shares_its_other_settings():
    rows = curve(d8=[10, 20], d16=[40, 50])
    rows += [one | {"beam": 20, "bleu": one["bleu"] * 2} for one in rows]
    rows += [one | {"recipe": "alone"} for one in curve(d16=[0, 0])]
    found = list(differences(pd.DataFrame(rows), "dim", "8", "bleu"))
    assert [(one["dim"], one["beam"], one["bleu"]) for one in found] == [(16, 5, 30), (16, 20, 60)]
    with pytest.raises(ss.InputError, match="no row has the dim 9"):
        list(differences(pd.DataFrame(rows), "dim", "9", "bleu"))


def test_sweeps_may_share_a_run_only_if_they_agree_on_it(monkeypatch):
    sweeps = {"a": curve(d8=[10], d16=[20]), "b": curve(d16=[20]), "c": curve(d16=[90])}
    monkeypatch.setattr(compare, "read_rows", sweeps.get)
    assert compare.read_sweeps(["a", "b"])["bleu"].tolist() == [10, 20]
    with pytest.raises(ss.InputError, match="differ on model m, dim 16"):
        compare.read_sweeps(["a", "c"])
