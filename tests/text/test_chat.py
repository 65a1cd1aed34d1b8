import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import sentspace_jax as ss
from sentspace_jax.text.answer_place import Place
from sentspace_jax.text.chat import ChatTemplate
from tests.helpers import change_json, chat_folder

END, TURN, OVER = 256, 257, 258
HELLO = [{"role": "user", "content": "hi"}]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return chat_folder(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="module")
def model(folder):
    return ss.load(folder).model


@pytest.fixture(scope="module")
def template(model):
    return ChatTemplate(model)


@pytest.fixture
def rendered(folder, model):
    """What a `chat_template.jinja`, which comes before the config's template, makes of messages."""

    def rendered(source, messages=HELLO):
        (folder / "chat_template.jinja").write_text(source)
        return model.tokenizer.decode(ChatTemplate(model)(messages))

    yield rendered
    (folder / "chat_template.jinja").unlink(missing_ok=True)


def test_a_template_that_only_the_processor_has_is_used_last(model):
    processor = {"chat_template.json": b'{"chat_template": "P{{ messages[0].content }}"}'}

    def first_id(files):
        changed = dataclasses.replace(
            model, read_file=lambda name: files.get(name) or model.read_file(name)
        )
        return ChatTemplate(changed)(HELLO)[0]

    assert first_id(processor) == TURN
    assert [first_id(processor | {"tokenizer_config.json": b"{}"})] == model.tokenizer.encode("P")


def test_every_turn_is_rendered_and_no_start_token_is_added(model, template):
    roles = ["system", "user", "assistant", "user"]
    spell = model.tokenizer.encode
    turns = [[TURN, *spell(f"{role[0]}:x y"), OVER, *spell("\n")] for role in roles]
    found = template([{"role": role, "content": " x y "} for role in roles])
    assert found == [*(token for turn in turns for token in turn), TURN, *spell("a:")]
    assert template.end_of_turn == OVER


PARTS = ["<|over|>", "<|turn|>", "<|endoftext|>", "<|", "|>", "7", "é", "{{ 1 }}", "\\1", "a b"]


@given(st.lists(st.sampled_from(PARTS), max_size=6).map("".join))
def test_markers_inside_a_message_stay_text(model, template, content):
    ids = template([{"role": "user", "content": content}])
    assert [token for token in ids if token >= END] == [TURN, OVER, TURN]
    assert model.tokenizer.decode(ids) == f"<|turn|>u:{content}<|over|>\n<|turn|>a:"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{{ bos_token }}.{{ eos_token }}", "<|endoftext|>.<|endoftext|>"),
        ("  {% if tools is none %}\nx{% endif %}", "x"),
        ("{{ {'a': '<é>'} | tojson }}", '{"a": "<é>"}'),
        ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
        ("{% generation %}{{ messages[0].content }}{% endgeneration %}", "hi"),
        ("{{ strftime_now('%Y') | length }}", "4"),
    ],
)
def test_a_template_finds_what_transformers_gives_it(rendered, source, expected):
    assert rendered(source) == expected


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ raise_exception('no system role') }}", "no system role"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% for %}", "failed: Expected an expression"),
        ("{# nothing #}", "no token"),
    ],
)
def test_a_template_stays_in_the_sandbox_and_its_faults_are_named(rendered, source, cause):
    with pytest.raises(ss.InputError, match=cause):
        rendered(source)


def test_without_a_marker_after_the_answer_the_end_token_ends_a_turn(tmp_path):
    folder = chat_folder(tmp_path)
    named = [{"name": "tools", "template": "t"}, {"name": "default", "template": "d"}]
    change_json(folder / "tokenizer_config.json", chat_template=named)
    model = ss.load(folder).model
    template = ChatTemplate(model)
    assert (model.tokenizer.decode(template(HELLO)), template.end_of_turn) == ("d", END)


def test_a_piece_that_only_the_config_calls_special_is_a_marker(tmp_path):
    folder = chat_folder(tmp_path)
    content = json.loads((folder / "tokenizer.json").read_text())
    content["model"]["vocab"] |= {"<|turn|>": TURN, "<|over|>": OVER}
    change_json(folder / "tokenizer.json", model=content["model"], added_tokens=[])
    change_json(folder / "tokenizer_config.json", extra_special_tokens=["<|turn|>", "<|over|>"])
    template = ChatTemplate(ss.load(folder).model)
    assert (template(HELLO)[0], template.end_of_turn) == (TURN, OVER)


def test_a_model_without_a_template_is_refused(tiny, tiny_llama):
    for model in (tiny.model, ss.load(tiny_llama).model):
        with pytest.raises(ss.InputError, match=r"no chat template.*--chat"):
            ChatTemplate(model)


def with_pieces(folder, **config):
    """Gives it a tokenizer like Llama 2's, whose normalizer puts a space before every stretch."""
    pieces = ["▁", "u", ":", "▁u", "<unk>", "a", "s", "\n"]
    content = json.loads((folder / "tokenizer.json").read_text())
    vocab = {piece: at for at, piece in enumerate(pieces)}
    vocab |= {one["content"]: one["id"] for one in content["added_tokens"]}
    vocab |= {f"<0x{at:02X}>": at for at in range(len(pieces), 256)}
    model = {"type": "BPE", "vocab": vocab, "merges": ["▁ u"], "unk_token": "<unk>"}
    steps = [{"type": "Prepend", "prepend": "▁"}]
    steps += [{"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    normalizer = {"type": "Sequence", "normalizers": steps}
    changes = {"model": model, "normalizer": normalizer, "pre_tokenizer": None, "decoder": None}
    change_json(folder / "tokenizer.json", **changes)
    change_json(folder / "tokenizer_config.json", eos_token="<|endoftext|>", **config)
    return folder


CLASSES = [
    ({"tokenizer_class": "PreTrainedTokenizerFast"}, [3, 2]),
    ({"tokenizer_class": "LlamaTokenizer", "legacy": True}, [3, 2]),
    ({"tokenizer_class": "LlamaTokenizerFast", "legacy": False}, [1, 2]),
]


@pytest.mark.parametrize(("config", "expected"), CLASSES)
def test_the_tokenizers_class_says_whether_a_space_follows_a_marker(tmp_path, config, expected):
    template = ChatTemplate(ss.load(with_pieces(chat_folder(tmp_path), **config)).model)
    assert template(HELLO)[:3] == [TURN, *expected]


@pytest.mark.pretrained
@pytest.mark.parametrize("config", [None, *(config for config, _ in CLASSES)])
def test_the_ids_are_those_of_transformers(config, tmp_path):
    transformers = pytest.importorskip("transformers")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    name = name if config is None else with_pieces(chat_folder(tmp_path), **config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    template = ChatTemplate(ss.load(name).model)
    contents = ["Be brief.", "  What is 12345 + 6?\n\n", "Cafe\u0301 猫,  1999 ", "\tAnd 🦉?"]
    contents = contents if config is None else ["u", " a u", "u:  a", "a"]
    roles = ["system", "user", "assistant", "user"]
    turns = [{"role": role, "content": one} for role, one in zip(roles, contents, strict=True)]
    for messages in (turns, turns[:2], turns[1:2], turns[1:]):
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert template(messages) == expected["input_ids"]


TURNS = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }};{% endfor %}"
SYSTEM_FIRST = [{"role": "system", "content": "S"}, *HELLO]
BEGUN = [*HELLO, {"role": "assistant", "content": "My pick "}]


@pytest.mark.parametrize(
    ("source", "messages", "expected"),
    [
        # A generation prompt that switches the reasoning off is kept.
        (TURNS + "{{ 'a:<think></think>' * add_generation_prompt }}", HELLO, "a:<think></think>"),
        # One that opens the reasoning is not where an answer goes.
        (TURNS + "{{ 'a:<think>\n' * add_generation_prompt }}", HELLO, "u:hi;a:"),
        # The space before an answer belongs to its first token.
        (TURNS.replace(":", ": ") + "{{ 'a:' * add_generation_prompt }}", HELLO, "u: hi;a:"),
        # Mistral's templates write the system message only into the last turn.
        (
            "{% for m in messages[1:] %}"
            "{{ messages[0].content * (loop.last and m.role == 'user') }}"
            "{{ m.content }};{% endfor %}",
            SYSTEM_FIRST,
            "Shi;",
        ),
        (TURNS, BEGUN, "u:hi;a:My pick "),
        (TURNS.replace("content", "content | trim"), BEGUN, "u:hi;a:My pick"),
    ],
)
def test_a_prompt_ends_where_the_answer_goes_on(rendered, source, messages, expected):
    assert rendered(source, messages).endswith(expected)


@pytest.mark.pretrained
@pytest.mark.parametrize("kwargs", [{}, {"enable_thinking": False}])
def test_smollm3s_answers_stand_where_transformers_puts_them(model, kwargs):
    transformers = pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    name = "HuggingFaceTB/SmolLM3-3B"
    files = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
    contents = {file: Path(hub.hf_hub_download(name, file)).read_bytes() for file in files}
    template = ChatTemplate(dataclasses.replace(model, read_file=contents.get))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for prompt in (HELLO, SYSTEM_FIRST, [*BEGUN, *HELLO]):
        for text in ("Hello there.", "<think>\nHm.\n</think>\n\nHello."):
            chat = [*prompt, {"role": "assistant", "content": text}]
            whole = tokenizer.apply_chat_template(chat, **kwargs)["input_ids"]
            ids = template(prompt, kwargs, Place.of(text))
            ids += [*tokenizer.encode(text, add_special_tokens=False), template.end_of_turn]
            assert ids == whole[: len(ids)]
    expected = tokenizer.apply_chat_template(BEGUN, continue_final_message=True, **kwargs)
    assert template(BEGUN, kwargs) == expected["input_ids"]
