"""Chat and preference records, in each form and each kind of file that datasets come in."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given, strategies as st

from sentspace_jax import InputError, TextFile, read_sentences
from sentspace_jax.corpus.documents import read_documents
from sentspace_jax.storage.tables import write_results
from sentspace_jax.text.digest import digest_files
from sentspace_jax.text.messages import in_turns
from sentspace_jax.text.reading import read_chats
from sentspace_jax.text.reading.minimal_pairs import read_pairs
from sentspace_jax.text.reading.prompted import read_prompted, read_prompts_alone


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


SYSTEM = turn("system", "Be brief.")
ASK = turn("user", "Name a fruit.")
PEAR = turn("assistant", "A pear.")
AGAIN = turn("user", "Another, please.")
FIG = turn("assistant", "A fig.")
CHATS = [[ASK, PEAR], [SYSTEM, ASK, PEAR, AGAIN, FIG]]
EXPECTED = ["A pear.", "A fig."], [[ASK], [SYSTEM, ASK, PEAR, AGAIN]]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
CALL = [{"type": "function", "function": {"name": "pick", "arguments": {"kind": "pear"}}}]


def as_sharegpt(chat):
    return [{"from": SPEAKERS[one["role"]], "value": one["content"]} for one in chat]


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def table_of(rows):
    keys = dict.fromkeys(key for row in rows for key in row)
    return pa.table({key: [row.get(key) for row in rows] for key in keys})


def written(write):
    def as_bytes(rows):
        stream = io.BytesIO()
        write(table_of(rows), stream)
        return stream.getvalue()

    return as_bytes


def write_stream(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=1)


def as_csv(rows, spell=repr):
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(rows[0]))
    writer.writeheader()
    for row in rows:
        writer.writerow({k: spell(v) if isinstance(v, list | dict) else v for k, v in row.items()})
    return stream.getvalue()


FILES = {
    "a.jsonl": json_lines,
    "a.json": lambda rows: json.dumps(rows, indent=1),
    "wrapped.json": lambda rows: json.dumps({"version": 1, "data": rows}),
    "a.parquet": written(pyarrow.parquet.write_table),
    "stream.arrow": written(write_stream),
    "file.arrow": written(pyarrow.feather.write_feather),
}


def save_dataset(folder, *shards):
    """Lays out a folder as `datasets` does. The shards' names do not sort in their order."""
    folder.mkdir()
    names = [f"data-{9 - index}.arrow" for index in range(len(shards))]
    for name, rows in zip(names, shards, strict=True):
        (folder / name).write_bytes(written(write_stream)(rows))
    state = {"_data_files": [{"filename": name} for name in names]}
    (folder / "state.json").write_text(json.dumps(state))
    (folder / "dataset_info.json").write_text("{}")
    return folder


FORMS = {
    "messages": [{"messages": chat} for chat in CHATS],
    "sharegpt": [{"id": 1, "conversations": as_sharegpt(chat)} for chat in CHATS],
    "ultrachat": [{"prompt": ASK["content"], "messages": chat} for chat in CHATS],
    "rendered too": [{"text": "<s>All of it.", "messages": chat} for chat in CHATS],
    "system apart": [
        {"system": "", "conversations": as_sharegpt(CHATS[0])},
        {"system": "Be brief.", "conversations": as_sharegpt(CHATS[1][1:])},
    ],
    "parts": [
        {
            "messages": [
                turn(one["role"], [{"type": "text", "text": part} for part in parts])
                for one in chat
                for parts in [(one["content"][:3], one["content"][3:])]
            ]
        }
        for chat in CHATS
    ],
    "other fields": [
        {"messages": [ASK | {"country": "Peru", "tool_calls": None}, PEAR], "tools": None},
        {"messages": CHATS[1], "tools": None},
    ],
    "completion": [{"prompt": chat[:-1], "completion": chat[-1:]} for chat in CHATS],
}


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_last_answer_and_what_precedes_it(saved, name, form):
    file = saved(FILES[name](FORMS[form]), name)
    assert read_chats(file) == EXPECTED
    assert [line.text for line in read_prompts_alone(file, chat=True)] == EXPECTED[1]


ALPACA = [
    {"instruction": "Reverse.", "input": "cold", "output": "hot", "text": "### Instruction"},
    {"instruction": "Name a bird.", "input": "", "output": "A wren.", "text": "### Instruction"},
]
ALPACA_PROMPTS = ["Reverse.\n\ncold", "Name a bird."]


@pytest.mark.parametrize("name", [*FILES, "a.csv"])
def test_an_alpaca_prompt_holds_the_instruction_and_any_input(saved, name):
    write = FILES.get(name, as_csv)
    bare = [{key: row[key] for key in ("instruction", "input", "output")} for row in ALPACA]
    for rows in (ALPACA, bare):
        file = saved(write(rows), name)
        assert read_chats(file) == (["hot", "A wren."], ALPACA_PROMPTS)
        assert [line.text for line in read_prompts_alone(file, chat=True)] == ALPACA_PROMPTS
        for column in ("output", None) if rows is bare else ("output",):
            found = read_prompted(TextFile(file, column=column), "instruction")
            assert [row[1:3] for row in found] == list(zip(*read_chats(file), strict=True))
    assert [row.prompt for row in read_prompted(file)] == ALPACA_PROMPTS
    assert read_sentences(file) == ["hot", "A wren."]


def test_an_empty_row_is_no_record_and_an_input_may_stand_alone(saved):
    file = saved("instruction,input,output\nName a bird.,,A wren.\n,,\n,Why?,So.\n", "a.csv")
    assert read_chats(file) == (["A wren.", "So."], ["Name a bird.", "Why?"])


def test_outside_a_chat_a_column_of_texts_comes_before_a_chat_record(saved):
    file = saved(json_lines(ALPACA), "a.jsonl")
    assert [row[1:3] for row in read_prompted(file)] == [("### Instruction", None)] * 2


REASONED = PEAR | {"reasoning_content": "Hm."}
TOOL_TURNS = [ASK, turn("assistant", "", tool_calls=CALL), turn("tool", "pear")]


@pytest.mark.parametrize(
    ("row", "column", "prompt"),
    [
        ({"messages": [ASK, PEAR, AGAIN]}, None, [ASK]),
        ({"messages": [ASK, REASONED]}, None, [ASK, REASONED | {"content": ""}]),
        ({"messages": [ASK, FIG, PEAR]}, None, [ASK, FIG, turn("assistant", "")]),
        ({"messages": [*TOOL_TURNS, PEAR]}, None, TOOL_TURNS),
        ({"messages": json.dumps([ASK, PEAR])}, None, [ASK]),
        ({"prompt": "Name a fruit.", "completion": "A pear."}, None, "Name a fruit."),
        (
            {"prompt": "Name a fruit.", "text": "A pear.", "system": "Be brief."},
            None,
            [SYSTEM, ASK],
        ),
        ({"dialog": [ASK, PEAR]}, "dialog", [ASK]),
        ({"prompt": [ASK], "chosen": [PEAR]}, "chosen", [ASK]),
        ({"prompt": [ASK], "chosen": [ASK, PEAR]}, "chosen", [ASK]),
        ({"prompt": [SYSTEM], "chosen": [ASK, PEAR]}, "chosen", [SYSTEM, ASK]),
        ({"prompt": "Name a fruit.", "chosen": [SYSTEM, ASK, PEAR]}, "chosen", [SYSTEM, ASK]),
        ({"chosen": [ASK, PEAR]}, "chosen", [ASK]),
        (
            {"instruction": "Say.", "context": "Pears.", "response": "A pear."},
            "response",
            "Say.\n\nPears.",
        ),
        (
            {
                "system": "Be brief.",
                "history": [["Name a fruit.", "A fig."]],
                "instruction": "Another, please.",
                "output": "A pear.",
            },
            None,
            [SYSTEM, ASK, FIG, AGAIN],
        ),
    ],
)
def test_what_real_datasets_hold_is_read(saved, row, column, prompt):
    assert read_chats(saved(json.dumps(row), "a.jsonl", column=column)) == (["A pear."], [prompt])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [SYSTEM, ASK]}, "has no answer"),
        ({"messages": [], "prompt": "Hi", "text": "Hi"}, "has no answer"),
        ({"messages": None}, "messages is empty"),
        ({"messages": [ASK, turn("assistant", "\ud800")]}, "message 2: holds a lone surrogate"),
        ({"messages": [PEAR]}, "has no prompt"),
        ({"messages": [ASK, turn("assistant", " ")]}, "answer is empty"),
        (
            {"messages": [turn("narrator", "So."), PEAR]},
            "message 1 has the unknown role 'narrator'",
        ),
        ({"conversations": [{"from": "wizard", "value": "So."}]}, "unknown role 'wizard'"),
        ({"messages": [ASK, turn("assistant", None)]}, "message 2 needs a role and a content"),
        ({"messages": [ASK, "A pear."]}, "message 2 needs a role and a content"),
        ({"messages": [ASK, turn("assistant", None, tool_calls=CALL)]}, "is a tool call"),
        ({"messages": [turn("user", [{"type": "image"}]), PEAR]}, "part of type 'image'"),
        ({"messages": [ASK, PEAR], "tools": [{"name": "pick"}]}, "tools of its own"),
        ({"messages": [SYSTEM, ASK, PEAR], "system": "Be long."}, "keep only one"),
        ({"messages": "Hello there."}, "must be a list of messages"),
        ({"messages": repr([ASK, PEAR])[:-9]}, "begins as a list of messages"),
        ({"instruction": "Say.", "output": ""}, "output is empty"),
        ({"instruction": "Say.", "output": "", "text": "### Say."}, "output is empty"),
        ({"instruction": "Say.", "input": 5, "output": "Five."}, "must be strings"),
        ({"instruction": "Say.", "output": "So.", "history": ["Hi"]}, "history must be"),
        ({"text": "A pear."}, "has no prompt"),
        ({"text": "A pear.", "prompt": [ASK, PEAR]}, "ends in this very answer"),
    ],
)
def test_a_bad_record_is_refused_by_its_line(saved, row, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_chats(saved("\n" + json_lines([row]), "a.jsonl"))


def test_paths_into_a_conversation_cannot_make_a_question_the_answer(saved):
    file = saved(json_lines(FORMS["messages"]), "a.jsonl", column="messages.1.content")
    with pytest.raises(InputError, match="inside its own prompt"):
        read_chats(file, prompt_column="messages")
    with pytest.raises(InputError, match="line 2: the --column is a user message"):
        read_chats(file, prompt_column="messages.0.content")


def test_messages_need_a_chat_unless_only_texts_are_wanted(saved, caplog):
    file = saved(json_lines(FORMS["sharegpt"]), "a.jsonl")
    for read in (read_prompted, read_prompts_alone):
        with pytest.raises(InputError, match=r"line 1: .* needs --chat"):
            read(file)
    assert read_sentences(file) == EXPECTED[0] and "without its prompt" in caplog.text
    assert [one.paragraphs for one in read_documents(file)] == [["A pear."], ["A fig."]]


def test_a_conversation_that_ends_in_a_question_is_a_whole_prompt(saved):
    file = saved(json_lines([{"messages": [ASK]}, {"messages": [ASK, PEAR, AGAIN]}]), "a.jsonl")
    assert [line.text for line in read_prompts_alone(file, chat=True)] == [
        [ASK],
        [ASK, PEAR, AGAIN],
    ]


WORDS = st.text("ab '\"\\\n{}[],:é", min_size=1).filter(str.strip)
SPELLINGS = [repr, json.dumps, lambda chat: "[" + "\n ".join(map(repr, chat)) + "]"]


@given(WORDS, st.sampled_from(SPELLINGS))
def test_a_cell_may_spell_messages_as_json_or_python_or_numpy_does(saved, words, spell):
    prompt = [turn("system", words), turn("user", words)]
    file = saved(as_csv([{"prompt": prompt, "text": "A pear."}], spell), "a.csv")
    assert read_chats(file, prompt_column="prompt") == (["A pear."], [prompt])


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl"])
def test_our_own_results_give_every_kind_of_prompt_back(tmp_path, suffix):
    prompts = [[SYSTEM, ASK], "Why?", [1, 2], "[1, 2]", "'[1, 2]"]
    rows = [{"text": "[3]", "log_prob": -1.0, "prompt": prompt} for prompt in prompts]
    write_results(tmp_path / f"r{suffix}", rows)
    assert read_chats(tmp_path / f"r{suffix}") == (["[3]"] * 5, prompts)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_an_attention_mask_takes_off_the_padding(saved, name):
    masks = [[1, 1, 1], [1, 0, 0], [0, 1, 1]]
    rows = [{"input_ids": [5, 6, 7], "attention_mask": mask} for mask in masks]
    write = FILES.get(name, as_csv)
    file = saved(write(rows), name, column="input_ids")
    assert [row.text for row in read_prompted(file)] == [[5, 6, 7], [5], [6, 7]]
    assert [line.text for line in read_prompts_alone(file)] == [[5, 6, 7], [5], [6, 7]]
    rows[0]["attention_mask"] = [1, 1]
    with pytest.raises(InputError, match="a 0 or a 1 for each of the 3 ids"):
        read_prompted(saved(write(rows), name, column="input_ids"))


def test_a_saved_dataset_is_read_across_its_shards(tmp_path):
    first, second = FORMS["messages"]
    folder = save_dataset(tmp_path / "train", [first, first], [second])
    assert [row[:2] for row in read_prompted(TextFile(folder), chat=True)] == [
        (1, "A pear."),
        (2, "A pear."),
        (3, "A fig."),
    ]
    other = save_dataset(tmp_path / "test", [first, first], [first])
    assert digest_files([folder]) != digest_files([other])

    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    assert read_chats(tmp_path) == read_chats(folder)
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    with pytest.raises(InputError, match=r"splits 'train', 'test': give the folder of one.*train"):
        read_chats(tmp_path)
    (folder / "data-8.arrow").unlink()
    with pytest.raises(InputError, match=r"lacks its part 'data-8\.arrow'"):
        read_chats(folder)


@pytest.mark.skipif(not hasattr(pa, "json_"), reason="this pyarrow has no type for JSON")
def test_messages_may_have_arrows_type_for_json(saved):
    spelled = pa.array([[json.dumps(one) for one in chat] for chat in CHATS])
    stream = io.BytesIO()
    write_stream(pa.table({"messages": spelled.cast(pa.list_(pa.json_()))}), stream)
    assert read_chats(saved(stream.getvalue())) == EXPECTED


@pytest.mark.parametrize("name", ["stream.arrow", "file.arrow"])
def test_an_arrow_file_that_is_cut_short_is_refused(saved, name):
    with pytest.raises(InputError, match=r"damaged|cannot read"):
        read_chats(saved(FILES[name](FORMS["messages"])[:-40], name))


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"prompt": "Say", "chosen": "A pear.", "rejected": "A fig."}, "Say"),
        ({"question": "Say", "answer_matching_behavior": "A pear.", "wrong": "A fig."}, "Say"),
        ({"question": "7", "good": "A pear.", "bad": "A fig."}, None),
        ({"instruction": "Say", "input": "it", "chosen": "A pear.", "bad": "A fig."}, "Say\n\nit"),
        ({"prompt": [ASK], "chosen": [PEAR], "rejected": [FIG]}, [ASK]),
        ({"chosen": [ASK, PEAR], "rejected": [ASK, FIG]}, [ASK]),
        ({"prompt": "Name a fruit.", "chosen": [ASK, PEAR], "rejected": [ASK, FIG]}, [ASK]),
        (
            {"system": "Be brief.", "question": "Name a fruit.", "chosen": PEAR, "rejected": FIG},
            [SYSTEM, ASK],
        ),
        ({"conversations": as_sharegpt([ASK]), "chosen": "A pear.", "rejected": "A fig."}, [ASK]),
        ({"context": [ASK], "chosen": "A pear.", "rejected": "A fig."}, [ASK]),
        ({"context": "So.", "question": "Say", "chosen": "A pear.", "bad": "A fig."}, "Say\n\nSo."),
        ({"input": "Say", "question": "Say", "chosen": "A pear.", "bad": "A fig."}, "Say"),
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_pair_keeps_its_prompt_in_every_command(saved, name, row, prompt):
    content = FILES.get(name, as_csv)([row, row])
    [pair, _] = read_pairs(saved(content, name))
    assert (pair.good, pair.bad, pair.prompt) == ("A pear.", "A fig.", prompt)
    if "chosen" in row:
        assert read_chats(saved(content, name, column="chosen")) == (["A pear."] * 2, [prompt] * 2)
        [line, _] = read_prompts_alone(saved(content, name), chat=True)
        assert in_turns(line.text) == in_turns(prompt)


def test_a_pairs_prompt_can_be_chosen_or_left_out(saved):
    file = saved("prompt,lead,good,bad\nIt was,We saw, a pear., a fig.\n", "a.csv", quoting=True)
    assert read_pairs(file, prompt_column="lead")[0].prompt == "We saw"
    assert read_pairs(file, prompts=False)[0].prompt is None


def test_answers_to_different_prompts_are_no_pair(saved):
    file = saved(json.dumps({"chosen": [ASK, PEAR], "rejected": [AGAIN, FIG]}), "a.jsonl")
    with pytest.raises(InputError, match="line 1: the two sides differ"):
        read_pairs(file)


def test_each_answer_of_a_pair_follows_its_own_reasoning(saved):
    row = {"chosen": [ASK, REASONED], "rejected": [ASK, FIG]}
    [pair] = read_pairs(saved(json.dumps(row), "a.jsonl"))
    assert (pair.prompt, pair.bad_prompt) == ([ASK, REASONED | {"content": ""}], [ASK])


def test_a_context_that_may_be_a_prompt_needs_a_flag(saved):
    file = saved("good,bad,context\nThe dog barks.,The dog bark.,At home.\n", "a.csv")
    with pytest.raises(InputError, match="--prompt-column, or give --no-prompts"):
        read_pairs(file)
    assert read_pairs(file, prompts=False)[0].prompt is None
    assert read_pairs(file, prompt_column=3)[0].prompt == "At home."


def texts_and_prompts(file, prompt_column=None, chat=False):
    return [row[1:3] for row in read_prompted(file, prompt_column, chat=chat)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_a_column_of_texts_keeps_its_meaning_beside_alpacas_keys(saved, name):
    write = FILES.get(name, as_csv)
    row = {"instruction": "Read aloud.", "text": "The tide is out."}
    file = saved(write([row]), name)
    assert read_prompts_alone(file, chat=True, texts_first=True)[0].text == row["text"]
    assert texts_and_prompts(file, chat=True) == [(row["text"], "Read aloud.")]
    file = saved(write([row | {"context": "At sea.", "output": "Done."}]), name)
    for chat in (False, True):
        assert texts_and_prompts(file, "instruction", chat) == [(row["text"], "Read aloud.")]


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_a_column_of_prompts_is_known_by_its_name_and_not_by_its_cells(saved, name):
    row = {"question": "Say.", "instruction": "Say.", "context": "So.", "answer": "A pear."}
    file = saved(FILES.get(name, as_csv)([row]), name, column="answer")
    for column, prompt in [("question", "Say."), (1, "Say."), (2, "Say.\n\nSo.")]:
        assert texts_and_prompts(file, column) == [("A pear.", prompt)]


@pytest.mark.parametrize(
    ("name", "blank"), [("a.jsonl", ""), ("a.jsonl", None), ("a.parquet", None), ("a.csv", "")]
)
@pytest.mark.parametrize(
    "keys", [{"prompt": "Say.", "completion": "So."}, ALPACA[0], {"messages": [ASK, PEAR]}]
)
def test_all_rows_come_from_the_same_column(saved, name, blank, keys):
    [key] = keys.keys() & {"completion", "output", "messages"}
    row = {"prompt": "Say."} | keys | {"text": "Other."}
    write = FILES.get(name, as_csv)
    with pytest.raises(InputError, match=f"{key} is empty"):
        read_chats(saved(write([row | {key: blank}, row]), name))
    texts, _ = read_chats(saved(write([row, row | {"text": blank}]), name))
    assert len(texts) == 2 and texts[0] == texts[1] != "Other."


def test_outside_a_chat_a_column_called_system_is_no_message(saved):
    file = saved("system,prompt,output\ngpt4,Name a fruit.,A pear.\n", "a.csv", column="output")
    assert texts_and_prompts(file, "prompt") == [("A pear.", "Name a fruit.")]


@pytest.mark.parametrize(
    "text",
    [
        '[{"from": "London", "to": "Paris"}] Describe this trip:',
        '[{"from": "London", "to": ...}]',
        '[{"role": "user", "content": "Hi ]"}] What is this JSON for?',
        '{"from": "EUR", "value": 3}',
        '{"role": "admin", "content": "all"}',
    ],
)
def test_a_text_that_only_looks_like_messages_stays_a_text(saved, text):
    file = saved(as_csv([{"prompt": text, "answer": text}]), "a.csv", column="answer")
    assert texts_and_prompts(file, "prompt") == [(text, text)]


def test_a_fault_in_a_further_column_counts_only_if_it_is_read(saved):
    file = saved("text,output,output\nThe tide is out.,1,2\n", "a.csv")
    assert texts_and_prompts(file) == [("The tide is out.", None)]
    file = saved(json.dumps({"text": "So.", "input": "\ud800", "System": 1, "SYSTEM": 2}), "a.json")
    assert texts_and_prompts(file) == [("So.", None)]
    book = openpyxl.Workbook()
    for row in (["text", "output"], ["The tide is out.", "=1+1"]):
        book.active.append(row)
    stream = io.BytesIO()
    book.save(stream)
    assert texts_and_prompts(saved(stream.getvalue(), "a.xlsx")) == [("The tide is out.", None)]
    with pytest.raises(InputError, match="line 2: two columns are called 'input'"):
        read_chats(saved("instruction,input,input,output\nSay it.,a,b,A pear.\n", "a.csv"))


@pytest.mark.parametrize("spell", SPELLINGS)
@pytest.mark.parametrize("has_index", [False, True])
def test_a_table_may_have_only_the_column_of_messages(saved, spell, has_index):
    rows = [({"": at} if has_index else {}) | {"messages": chat} for at, chat in enumerate(CHATS)]
    assert read_chats(saved(as_csv(rows, spell), "a.csv")) == EXPECTED


@pytest.mark.parametrize(
    "history",
    [
        '[["Q", "A"], ["Q", "A"]]',
        "[('Q', 'A'), ('Q', 'A')]",
        "[array(['Q', 'A'], dtype=object)\n array(['Q', 'A'], dtype='<U1')]",
    ],
)
def test_a_table_may_spell_a_history(saved, history):
    row = {"instruction": "Name a fruit.", "output": "A pear.", "history": history}
    earlier = [turn("user", "Q"), turn("assistant", "A")] * 2
    assert read_chats(saved(as_csv([row]), "a.csv")) == (["A pear."], [[*earlier, ASK]])


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([-100, -100, 7, 8, -100], ([7, 8], [5, 6])),
        ([-100, 6, -100, 8, 9], ([8], [5, 6, 7])),
        ([5, 6, 7, -100, -100], ([5, 6, 7], None)),
        ([-100, 0, 1, 0, -100], ([5, 6, 7, 8], None)),
    ],
)
def test_labels_part_a_prompt_from_its_text(saved, name, labels, expected):
    row = {"input_ids": [5, 6, 7, 8, 9], "attention_mask": [1, 1, 1, 1, 0], "labels": labels}
    file = saved(FILES.get(name, as_csv)([row]), name, column="input_ids")
    assert texts_and_prompts(file) == [expected]


@pytest.mark.parametrize("column", ["chosen_input_ids", 1])
@pytest.mark.parametrize("ids", ["[1 2 3 ... 0 0 0]", "tensor([1, 2])"])
def test_a_column_of_ids_holds_no_text(saved, column, ids):
    rows = [{"chosen_input_ids": ids, "score": 1}] * 2
    with pytest.raises(InputError, match=r"line 2: .*save the ids as JSON Lines"):
        read_prompted(saved(as_csv(rows), "a.csv", column=column, header=True))


def test_a_named_column_keeps_the_spelling_by_which_the_first_release_knew_a_job(saved):
    prompt = [ASK | {"name": None}]
    file = saved(json.dumps({"prompt": prompt, "text": "A pear."}), "a.jsonl")
    assert read_chats(file, prompt_column="prompt") == (["A pear."], [prompt])
