import numpy as np
import pandas as pd
import pytest

import sentspace_jax as ss
from common.sentence_pairs import read_pairs
from editing.geometry import correlate
from tests.helpers import CORPUS


def test_similarity_is_by_rank_and_knows_its_sign():
    angles = np.array([0.1, 0.5, 1.0, 2.0, 3.0])
    z = np.stack([[[1, 0], [np.cos(angle), np.sin(angle)]] for angle in angles]).reshape(-1, 2)
    z, ratings = np.concatenate([z, -z]), np.tile(np.exp(-angles), 2)
    assert correlate(z, ratings)["spearman"] == pytest.approx(100, abs=1)
    assert correlate(z, -ratings)["spearman"] == pytest.approx(-100, abs=1)


@pytest.mark.slow
def test_the_experiment_rates_each_direction_beside_its_bounds(launch, tiny_folders, tmp_path):
    for word, other in (("lost", "fed"), ("fed", "lost")):
        texts = [text for text in CORPUS if word in text]
        (tmp_path / word).write_text("\n".join(texts))
        rewrites = [f"{text}\t{text.replace(word, other)}\n" for text in texts]
        (tmp_path / f"{word}.tsv").write_text("".join(rewrites))
    (tmp_path / "pairs").write_text(f'"{CORPUS[0]}",{CORPUS[0]},5\n{CORPUS[0]},{CORPUS[-1]},0.5\n')
    files = "--reviews=lost,fed", "--rewrites=lost.tsv,fed.tsv", "--pairs=pairs", "--output=."
    sizes = "--group=4", "--count=2", "--strengths=0,9"
    recipes = "--recipes=plain=fast,short=fast:norm_penalty=10"
    launch("geometry", f"--model={tiny_folders[0]}", *files, *sizes, recipes)

    fits, sentiment, similarity = map(pd.read_csv, sorted(tmp_path.glob("geometry.*.csv")))
    sentiment = sentiment.query("recipe != 'short'").set_index("direction")
    assert sentiment.loc[["none", "people"], "flipped"].tolist() == [0, 100]
    for name in ("z", "hidden states", "random"):
        assert sentiment.loc[name, "unchanged"].tolist() == [100, 0]
    assert fits["recipe"].tolist() == ["plain", "short"]
    assert 0 < fits["same_sentence_distance"][0] < fits["other_sentence_distance"][0]
    assert similarity["spearman"].iloc[[0, 2]].tolist() == pytest.approx([100, 100])


def test_a_malformed_line_is_named(tmp_path):
    (tmp_path / "bad").write_text("a,b,1\na,b,high\n")
    with pytest.raises(ss.InputError, match="line 2: expected two sentences and a number"):
        read_pairs(tmp_path / "bad", rated=True)
    (tmp_path / "bad").write_text("A fine meal.\n")
    with pytest.raises(ss.InputError, match="line 1: expected a sentence, a tab"):
        read_pairs(tmp_path / "bad", rated=False, count=2)
