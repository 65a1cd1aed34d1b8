import jax
import numpy as np
import pandas as pd
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.neurons import recovery_page
from sentspace_jax.analysis.tokens import TokenRow, token_table
from tests.helpers import chat_folder, digit_model, digit_vector, read_rows, slow


@pytest.fixture(scope="module")
def digits():
    return ss.load(digit_model())


def test_each_token_has_its_margin_rival_and_surprisals(digits):
    z = digit_vector("013")
    rows = token_table(digits, ["012", "0"], z, lines=[3, 8])
    assert [row[:4] for row in rows] == [
        *((0, 3, position, token) for position, token in enumerate(["0", "1", "2", "<end>"])),
        (1, 8, 0, "0"),
        (1, 8, 1, "<end>"),
    ]
    assert [row.margin for row in rows] == pytest.approx([5, 5, -5, 5, 5, -5])
    assert [(row.rival, row.rival_id) for row in rows if row.margin < 0] == [("3", 3), ("1", 1)]
    assert rows[2].surprisal == pytest.approx(np.log2(np.exp(5) + 4))
    assert [row.plain_surprisal for row in rows] == pytest.approx([np.log2(5)] * 6)
    assert token_table(digits, "0133", z, end=False)[-1].rival == "<end>"
    assert list(pd.DataFrame(rows).columns) == list(TokenRow._fields)


@pytest.mark.parametrize("site", ["block:1", slow("prefix")])
def test_a_chats_rows_and_tokens_agree_with_its_score(tmp_path, site):
    space = ss.load(chat_folder(tmp_path), site=site)
    texts = ["né", "ok then"]
    chat = {"prompts": ["Why?", "So"], "chat": True, "system": "Be"}
    z = np.random.RandomState(0).standard_normal(space.dim).astype(np.float32)
    table = pd.DataFrame(token_table(space, texts, space.wrap(z, **chat)))
    assert table.token.tolist()[:4] == ["n", "", "é", "<end>"] and table.token_id[3] == 258
    assert not table.rival.str.contains("\ufffd").any()
    nats = -np.log(2) * table.groupby("text_index")[["surprisal", "plain_surprisal"]].sum()
    steered = space.score(texts, z, **chat).log_prob
    np.testing.assert_allclose(nats.surprisal, steered, rtol=1e-5)
    np.testing.assert_allclose(nats.plain_surprisal, space.score(texts, **chat).log_prob, rtol=1e-5)
    log_prob = jax.jit(jax.vmap(ss.log_prob, in_axes=(None, None, None, 0)))
    found = log_prob(space.model.network, space.injection, z, space.tokens(texts, **chat))
    np.testing.assert_allclose(found, steered, rtol=1e-5)


def test_tokens_are_spelled_as_they_stand_after_the_prompt(tiny):
    rows = token_table(tiny, [" saw a boat", "s =1"], prompts="The fox")
    spelled = pd.DataFrame(rows).groupby("text_index").token.sum().tolist()
    assert spelled == [" saw a boat<end>", "s =1<end>"]
    assert all(row.surprisal == row.plain_surprisal for row in rows)


@pytest.mark.slow
def test_the_page_shows_the_tables_values(digits):
    vectors = digits.wrap(digit_vector("0133"), "23", prompts="01")
    beaten = token_table(digits, "23", vectors)[0]
    assert beaten.margin == pytest.approx(vectors.margin[0])
    html = recovery_page(digits, "23", vectors).html
    assert "token 1: <q>2</q> is beaten by <q>3</q> (margin -5.00)" in html
    assert f'title="{beaten.surprisal:.2f}">2<' in html


def test_an_output_follows_the_rule_and_reads_back(tiny, tmp_path):
    text = 'a =1+1, "b"\t-c'
    rows = token_table(tiny, text, output=tmp_path / "t.jsonl")
    assert read_rows(tmp_path / "t.jsonl") == [row._asdict() for row in rows]
    token_table(tiny, text, output=tmp_path / "t.csv")
    cells = pd.read_csv(tmp_path / "t.csv", keep_default_na=False)
    assert cells.token_id.tolist() == [row.token_id for row in rows]
    assert "'=" in cells.token.tolist() and "=" not in cells.token.tolist()
    assert "=" in ss.read_sentences(ss.TextFile(tmp_path / "t.csv", column="token"))
    for name, cause in (("t.csv", "already exists"), ("t.xlsx", "is no .xlsx file")):
        with pytest.raises(ss.InputError, match=cause):
            token_table(tiny, text, output=tmp_path / name)
    assert token_table(tiny, [], output=tmp_path / "t.csv", overwrite=True) == []
    assert (tmp_path / "t.csv").read_text() == ",".join(TokenRow._fields) + "\n"
