import json

import pytest

import sentspace_jax as ss
from sentspace_jax.engine.shared import SharedFit
from sentspace_jax.text.reading import read_chats
from tests.helpers import CHAT_TEMPLATE, chat_folder, read_rows
from tests.text.reading.test_chats import save_dataset

PAIRS = [("The biggest is", "a whale."), ("How many, then?", "seven")]
PROMPTS, TEXTS = map(list, zip(*PAIRS, strict=True))
TABLE = 'answer,question\r\na whale.,The biggest is\r\n,Nothing\r\nseven,"How many, then?"\r\n'
COLUMNS = "--column", "answer", "--prompt-column", "Question"


def test_pairs_are_fitted_decoded_and_scored(run, tmp_path):
    (tmp_path / "in.csv").write_bytes(TABLE.encode("utf-8-sig"))
    status, _, err = run("encode", "in.csv", *COLUMNS, "--shared", "--output", "v.npz", "--strict")
    assert status == 0 and "recovered 2 of 2" in err
    assert "for these exact answers" in err and err.endswith('use "sentspace learn"\n')
    assert ss.Vectors.load("v.npz").line.tolist() == [2, 4]
    assert run("decode", "v.npz", "--strict", "--output", "r.jsonl")[:2] == (0, "a whale.\nseven\n")
    assert [row["prompt"] for row in read_rows(tmp_path / "r.jsonl")] == PROMPTS
    (tmp_path / "others.csv").write_text(f'text,prompt\nx,"{PROMPTS[1]}"')
    out = run("decode", "v.npz", "--prompts", "others.csv", "--prompt", PROMPTS[0])[1]
    assert out == "seven\na whale.\n"
    for name, vectors in (("plain", []), ("steered", ["--vectors", "v.npz"])):
        assert run("score", "in.csv", *COLUMNS, *vectors, "--output", name)[0] == 0
    for plain, steered in zip(
        *map(read_rows, [tmp_path / "plain", tmp_path / "steered"]), strict=True
    ):
        assert plain["log_prob"] < steered["log_prob"] and plain["prompt"] in PROMPTS
    status, _, err = run("decode", "v.npz", "--prompt", "x", "--strict")
    assert status == 2 and "their own prompts" in err


def test_a_fit_for_a_style_is_not_advised_to_memorise(run, tmp_path):
    (tmp_path / "in.csv").write_text(TABLE + "far " * 300 + "too long,Why?")
    fit = "encode", "in.csv", *COLUMNS, "--shared", "--objective=likelihood", "--steps=1"
    status, _, err = run(*fit, "--output", "v.npz")
    assert status == 0 and "recovered 0 of 3 word for word, which is not the aim" in err
    assert "--steps" not in err and "1 too_long (line 5)" in err and "sentspace learn" in err
    assert ss.Vectors.load("v.npz").status.tolist() == ["step_limit", "step_limit", "too_long"]
    assert "need not be recovered" in run("info", "v.npz")[1]
    status, _, err = run(*fit, "--output", "v.npz", "--strict")
    assert status == 1 and "3 not recovered" in err and "2 step_limit" in err


def test_an_interrupted_fit_names_a_vector_that_the_commands_take(run, tmp_path, monkeypatch):
    real = SharedFit._step

    def interrupted(fit, state):
        if state.fit.evaluations == 2:
            raise KeyboardInterrupt
        return real(fit, state)

    (tmp_path / "in.csv").write_text(TABLE)
    fit = "encode", "in.csv", *COLUMNS, "--shared", "--output", "v.npz"
    with monkeypatch.context() as patch:
        patch.setattr(SharedFit, "_step", interrupted)
        status, _, err = run(*fit)
    best = "v.npz.partial/best.npz"
    assert status == 130 and err.endswith(f"resumes; the best vector so far is in {best}\n")
    status, out, err = run("decode", best)
    assert status == 0 and out.count("\n") == 2 and "recovered 0 of 2" in err
    status, _, err = run("export", best, "--format", "safetensors", "--output", "b.safetensors")
    assert status == 0 and "fit had not ended" in err and "not recovered" not in err
    assert b"not_recovered" not in (tmp_path / "b.safetensors").read_bytes()
    assert run(*fit, "--strict")[0] == 0 and not (tmp_path / "v.npz.partial").exists()


@pytest.mark.parametrize("command", [["recover"], ["encode", "--output", "v.npz"]])
def test_two_answers_to_one_prompt_are_refused_by_their_lines(run, tmp_path, command):
    (tmp_path / "in.csv").write_text(TABLE + "an ant.,The biggest is")
    status, _, err = run(*command, "in.csv", *COLUMNS, "--shared")
    assert status == 2 and "both line 2 and line 5: they have the same prompt" in err


def test_tokens_are_written_for_fitted_and_for_saved_vectors(run, tmp_path):
    (tmp_path / "in.csv").write_text(TABLE)
    (tmp_path / "long.csv").write_text(TABLE + "far " * 300 + "too long,Why?")
    fit = *COLUMNS, "--shared"
    assert run("recover", "long.csv", *fit, "--tokens", "fitted.jsonl")[0] == 0
    assert run("encode", "in.csv", *fit, "--output", "v.npz")[0] == 0
    score = "score", "in.csv", *COLUMNS, "--vectors", "v.npz"
    assert run(*score, "--tokens", "saved.jsonl")[0] == 0
    fitted = read_rows(tmp_path / "fitted.jsonl")
    assert fitted == read_rows(tmp_path / "saved.jsonl")
    assert "".join(row["token"] for row in fitted) == "a whale.<end>seven<end>"
    assert {row["line"] for row in fitted} == {2, 4}
    least = min(row["margin"] for row in fitted)
    assert least == pytest.approx(ss.Vectors.load("v.npz").margin.min(), abs=1e-3)
    assert run(*score, "--tokens", "saved.jsonl")[0] == 2
    assert run(*score, "--tokens", "saved.jsonl", "--overwrite", "--strength", "0")[0] == 0
    for row in read_rows(tmp_path / "saved.jsonl"):
        assert row["surprisal"] == row["plain_surprisal"]
    assert "takes no --split" in run("recover", "--split", "--tokens", "t.csv")[2]


def test_json_lines_may_hold_token_ids(run, tmp_path, bundled):
    spell = bundled.model.tokenizer.encode
    rows = [{"text": spell(TEXTS[0]), "p": PROMPTS[0]}, {"text": TEXTS[1], "p": spell(PROMPTS[1])}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    status, out, _ = run("recover", "in.jsonl", "--prompt-column", "p", "--strict")
    assert status == 0 and f"prompt   {PROMPTS[0]}\n  text      {TEXTS[0]}" in out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--text", "a", "--prompt", "b", "--prompt", "c"], "2 prompts do not pair with 1 text:"),
        (["--text", "a", "--prompt", "b", "--chat"], "no chat template"),
        (["--text", "a", "--prompt-column", "q"], "takes no --text"),
        (["--prompt", "b"], "no sentences"),
        (["in.csv", "--column", "answer", "--prompt-column", "q"], "has no column 'q' ("),
        (["in.csv", "--prompt-column", "question"], "has no column 'text' ("),
        (["in.csv", "--column", "1", "--prompt-column", "3"], "has no column '3' ("),
        (["in.csv", "--column", "a", "--prompt-column", "b"], "has no column 'a', 'b' ("),
        (["in.csv", "--column", "answer", "--prompt-column", "1"], "twice"),
        (["in.jsonl", "--prompt-column", "text"], "name the texts' --column"),
        (["in.csv", "--column", "2", "--prompt-column", "2"], "name the texts' --column"),
        (["in.jsonl", "--prompt-column", "n"], "the prompt must be a string"),
        (["in.jsonl", "--prompt-column", "q"], "no key 'q' among 'text'"),
    ],
)
def test_bad_pairs_are_refused(run, tmp_path, arguments, cause):
    (tmp_path / "in.csv").write_text(TABLE)
    (tmp_path / "in.jsonl").write_text('{"text": "a", "n": 1}')
    status, _, err = run("recover", *arguments)
    assert status == 2 and cause in err


@pytest.mark.parametrize(
    ("content", "arguments", "notice"),
    [
        ("prompt,text\nIt was,an owl", ["--column", "text"], "--prompt-column adds"),
        ("prompt,text\n,an owl", [], None),
        ("prompt,text\n,an owl", ["--prompt-column", "prompt"], "1 prompt is empty"),
        ("prompt,text\nIt was,an owl", ["--column", "prompt"], None),
    ],
)
def test_prompts_that_go_unread_get_a_notice(run, tmp_path, content, arguments, notice):
    (tmp_path / "in.csv").write_text(content)
    status, _, err = run("score", "in.csv", *arguments)
    assert status == 0 and (notice in err if notice else "prompt" not in err)


def test_prompts_are_left_out_only_where_the_user_names_one_column(run, tmp_path):
    (tmp_path / "in.csv").write_text("prompt,text\nIt was,an owl")
    status, _, err = run("score", "in.csv")
    assert status == 2 and "--prompt-column names their column" in err


def test_a_file_of_chats_needs_no_column_flags(run, tmp_path):
    turns = [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "ok"}]
    (tmp_path / "in.json").write_text(json.dumps([{"conversations": turns}]))
    model = "--model", chat_folder(tmp_path, CHAT_TEMPLATE + "{{ mood }}")
    chat = "--chat", "--system", "S", "--chat-template-kwargs", '{"mood": "!"}', *model
    status, *_ = run("encode", "in.json", *chat, "--site", "block:0-2", "--output", "v.npz")
    assert status == 0 and ss.Vectors.load("v.npz").framing.chat_template_kwargs == {"mood": "!"}
    assert run("decode", "v.npz", "--prompts", "in.json")[:2] == (0, "ok\n")
    assert "their own prompts" in run("decode", "v.npz", "--system", "T", "--strict")[2]

    status, scores, _ = run("score", "in.json", "--vectors", "v.npz", "--output", "r.csv")
    assert status == 0 and run("score", "r.csv", "--vectors", "v.npz")[1] == scores
    assert read_chats("r.csv")[1] == ss.Vectors.load("v.npz").prompts


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score", "in.jsonl"], "line 1: this record is a chat of messages, which needs --chat"),
        (["score", "in.jsonl", "--chat", "--prompt", "x"], "has prompts of its own"),
        (["generate", "in.jsonl", "--system", "S"], "--system is for a chat"),
        (["generate", "--chat", "--chat-template-kwargs", "a=1"], "takes JSON"),
        (["agreement", "in.jsonl"], "line 1: this pair is a chat of messages"),
    ],
)
def test_a_bad_chat_is_refused_before_the_model_is_loaded(run, tmp_path, arguments, cause):
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}]
    row = {"messages": chat, "chosen": chat, "rejected": chat}
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    status, _, err = run(*arguments, "--model", tmp_path / "absent")
    assert status == 2 and cause in err


def test_agreement_scores_each_answer_after_its_prompt(run, tmp_path, bundled):
    prompts = ["He was born in the United", "She lives in New"]
    answers = [" States", " York"]
    rows = [
        {"prompt": prompts[row], "chosen": answers[row], "rejected": answers[1 - row]}
        for row in (0, 1)
    ]
    (tmp_path / "in.json").write_text(json.dumps(rows))
    assert run("agreement", "in.json", "--output", "r.jsonl")[1].splitlines()[1].startswith("100.0")
    expected = bundled.score(answers, prompts=prompts, end=False).log_prob
    found = read_rows(tmp_path / "r.jsonl")
    assert [row["good_log_prob"] for row in found] == pytest.approx(expected, abs=1e-3)
    assert [row["prompt"] for row in found] == prompts


def test_no_output_replaces_a_part_of_a_saved_dataset(run, tmp_path):
    save_dataset(tmp_path / "data", [{"text": "An owl."}])
    status, _, err = run("score", "data", "--output", "data/state.json", "--overwrite")
    assert status == 2 and "would overwrite the input" in err
