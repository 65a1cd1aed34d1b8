from types import SimpleNamespace

import numpy as np
import pytest
import sacrebleu

import sentspace_jax as ss
from common.reporting import Table, read_table
from editing import sentiment, similarity, transfer, transfer_baselines
from sentspace_jax.analysis.editing import Markers
from tests.helpers import CORPUS

GROUPS = [[text for text in CORPUS if word in text] for word in ("lost", "fed")]
SIDES = [[f"{text[:-1]} by the old mill today." for text in group[:3]] for group in GROUPS]
REWRITES = [
    *(text.replace("lost", "fed") for text in SIDES[0]),
    *(text.replace("fed", "lost") for text in SIDES[1]),
]


def judge(texts):
    return [int("fed" in text) for text in texts]


def test_a_rating_is_sacrebleus_and_counts_only_flips_that_keep():
    task = transfer.Task(SIDES, judge)
    texts = [*REWRITES[:3], "All lost.", *task.sources[4:]]
    row = task.rate(texts)
    wanted = sacrebleu.corpus_bleu(texts, [task.sources], lowercase=True).score
    found = [row[name] for name in ("accuracy", "both", "unchanged", "bleu")]
    assert found == pytest.approx([400 / 6, 50, 200 / 6, wanted])
    assert row["bleu_low"] < wanted < row["bleu_high"]


def test_the_mixture_gains_a_flip_each_time_and_swaps_find_the_rewrite(tiny):
    task, markers = transfer.Task(SIDES, judge), Markers(tiny, *GROUPS)
    flips = [
        task.flipped(texts).sum() for texts in transfer_baselines.mixtures(task, GROUPS, markers)
    ]
    assert flips == list(range(7))
    swapped = transfer_baselines.swap_words(tiny.model.tokenizer, markers, GROUPS[1], SIDES[0], 2.5)
    assert swapped == REWRITES[:3]


def test_no_sentence_that_is_judged_is_learned_from(tmp_path, monkeypatch):
    dev, test = "one two three four five six seven", "an untried review"
    (tmp_path / "reviews").write_text(f"{dev}\n{test}\nkept\n{dev}\nunjudged\n")
    (tmp_path / "rewrites").write_text(f"source\trewrite\n{test}\tits rewrite\nunjudged\tanother\n")
    files = {name: [tmp_path / name] * 2 for name in ("reviews", "rewrites")}
    flags = SimpleNamespace(held_out=1, dev_count=1, count=1, **files)
    monkeypatch.setattr(sentiment, "FLAGS", flags)
    assert sentiment.read_data() == ([["kept"]] * 2, [[dev]] * 2, [[test]] * 2, ["its rewrite"] * 2)


@pytest.mark.slow
def test_a_transformers_mean_states_are_its_embeddings_and_each_blocks_output(tiny_llama):
    space = ss.load(tiny_llama)
    network, tokenizer = space.model.network, space.model.tokenizer
    inputs = np.array([tokenizer.start_id, *tokenizer.encode("An owl")])
    [found] = similarity.mean_states(space, ["An owl"]).swapaxes(0, 1)
    middle = network.at_site(2).states_at_offset(inputs)
    assert len(found) == network.architecture.depth + 1
    for layer, states in ((0, network.embed_tokens(inputs)), (2, middle)):
        np.testing.assert_allclose(found[layer], states[1:].mean(axis=0), atol=1e-5)


@pytest.mark.slow
def test_each_method_gets_one_chosen_row_and_a_second_run_reuses_the_first(tiny, tmp_path):
    task = transfer.Task([group[:2] for group in GROUPS], judge)

    def run():
        editor = sentiment.Editor(tiny, GROUPS, tmp_path, 0)
        return Table(sentiment.compare(editor, task, task, task.sources[::-1]))

    table = run()
    assert (table.groupby("method")["chosen"].sum() == 1).all()
    assert table.set_index("method").loc[["unchanged", "people"], "accuracy"].tolist() == [0, 100]
    files = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.*")}
    assert run().equals(table) and files == {file: file.stat().st_mtime_ns for file in files}
    assert {file.suffix for file in files} == {".npz"}  # and so no pickle
    assert len(sentiment.draw(table).axes) == 2


@pytest.mark.slow
def test_similarity_is_rated_beside_hidden_states(launch, tiny_llama, tmp_path):
    (tmp_path / "pairs").write_text("An owl,An owl,5\nTwo hens,Some tea,0\n")
    flags = "--test=pairs", "--dev=pairs", "--output=.", "--recipes=plain=fast:steps=5"
    launch("similarity", f"--model={tiny_llama}", *flags)
    table = read_table(tmp_path / "similarity.summary.csv")
    assert table["vectors"].str.startswith("z").tolist() == [False, False, True, True]
    np.testing.assert_allclose(table["spearman"], 100)
