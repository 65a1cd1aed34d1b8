"""A system message, the template's variables, and the place where an answer is put."""

import contextlib
import dataclasses
import json
import string
from unittest.mock import Mock

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.agreement import MinimalPair, judge_pairs
from sentspace_jax.analysis.steering import mean_difference
from sentspace_jax.cli.main import main
from sentspace_jax.jobs.job_output import JobOutput
from sentspace_jax.space.chats import template_of
from sentspace_jax.space.examples import examples_to_fit, vectors_and_prompts
from sentspace_jax.space.prompts import read_prompts
from sentspace_jax.storage.prompts import StoredPrompt, StoredPrompts
from sentspace_jax.text.answer_place import Place
from sentspace_jax.text.continuation import tokenizer_after
from sentspace_jax.text.examples import Prompt
from sentspace_jax.text.messages import ChatSettings, message
from sentspace_jax.text.sentences import tokenize
from tests.helpers import CHAT_TEMPLATE, change_json, chat_folder

# Like Qwen3's, it writes a block of reasoning before the last answer, even an empty one.
THINKING = (
    "{% for m in messages if m.role != 'developer' %}<|turn|>{{ m.role[0] }}:"
    "{% if m.role == 'assistant' and loop.last and '</think>' not in m.content %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|over|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>a:"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}{{ mood }}"
)
ASKED = "<|turn|>u:hi<|over|><|turn|>a:"
NO_THINKING = {"enable_thinking": False}


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    return ss.load(chat_folder(tmp_path_factory.mktemp("chat"), THINKING), site="block:0-2")


def spelled(space, prompts):
    return [space.model.tokenizer.decode(prompt.ids) for prompt in prompts]


def wrapped(space, prompts="hi", **options):
    return space.wrap(np.zeros(space.dim), prompts=prompts, chat=True, **options)


def next_prompt(space, vectors, prompts="hi", place=Place.GENERATION, **settings):
    arguments = space.model, space.provenance, vectors, prompts, True, ChatSettings(**settings)
    return spelled(space, vectors_and_prompts(*arguments, place)[1])[0]


def test_each_text_stands_where_the_template_puts_it(space):
    texts = space.tokenize(["ok", "<think>hm</think>ok"])
    examples = examples_to_fit(space.model, texts, "hi", True, True, 30)
    found = spelled(space, [example.prompt for example in examples])
    assert found == [f"{ASKED}<think></think>", ASKED]


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        ({"content": "My pick"}, "<think></think>My pick"),
        ({"content": "", "reasoning": "hm"}, "<think>hm</think>"),
    ],
)
def test_a_last_turn_of_the_assistant_is_left_open(space, last, expected):
    vectors = wrapped(space, [message("user", "hi"), {"role": "assistant", **last}])
    assert spelled(space, vectors.framing.prompts) == [ASKED + expected]


def test_new_prompts_end_where_the_vectors_own_do(space):
    assert next_prompt(space, None) == ASKED
    fitted = wrapped(space, "other")
    assert next_prompt(space, fitted) == f"{ASKED}<think></think>"
    assert next_prompt(space, fitted, chat_template_kwargs={"enable_thinking": True}) == ASKED
    # Release 0.1.0 stored the generation prompt.
    [prompt] = read_prompts(space.model, "other", True, places=Place.GENERATION)
    stored = dataclasses.replace(fitted.framing, prompts=[StoredPrompt("other", prompt.ids)])
    earlier = dataclasses.replace(fitted, framing=stored)
    assert next_prompt(space, earlier, place=Place.ANSWER) == ASKED
    for prompts in (None, "other"):
        assert next_prompt(space, earlier, prompts) == ASKED.replace("hi", "other")


def test_the_settings_are_stored_and_serve_new_prompts(space, tmp_path):
    wrapped(space, "x", system="S", chat_template_kwargs=NO_THINKING).save(tmp_path / "v.npz")
    vectors = ss.Vectors.load(tmp_path / "v.npz")
    assert vectors.prompts == [[message("system", "S"), message("user", "x")]]
    assert (vectors.framing.system, vectors.framing.chat_template_kwargs) == ("S", NO_THINKING)
    rest = f"{ASKED}<think></think>"
    assert next_prompt(space, vectors) == f"<|turn|>s:S<|over|>{rest}"
    assert next_prompt(space, vectors, system="") == rest
    assert next_prompt(space, vectors, system="", chat_template_kwargs={}) == ASKED
    own = rest.replace("u:hi", "u:x")
    assert next_prompt(space, vectors, vectors.prompts) == f"<|turn|>s:S<|over|>{own}"
    assert next_prompt(space, vectors, None, system="T") == f"<|turn|>s:T<|over|>{own}"


def test_the_settings_keep_vectors_apart_and_are_shown(space, tmp_path, capsys):
    vectors = wrapped(space, system="S", chat_template_kwargs=NO_THINKING)
    for other in ({"system": "S"}, {"chat_template_kwargs": NO_THINKING}):
        with pytest.raises(ss.InputError, match=r"system|chat_template_kwargs"):
            ss.Vectors.concatenate([vectors, wrapped(space, **other)])
    vectors.save(tmp_path / "v.npz")
    assert main(["info", str(tmp_path / "v.npz")]) == 0
    shown = capsys.readouterr().out
    assert "'S'" in shown and '{"enable_thinking": false}' in shown


def test_a_mean_difference_takes_a_system_message(space):
    at_block = ss.load(space.model, site="block:1")
    found = mean_difference(at_block, "no", "ok", prompts="hi", chat=True, system="S")
    prompt = [message("system", "S"), message("user", "hi")]
    np.testing.assert_array_equal(
        found, mean_difference(at_block, "no", "ok", prompts=prompt, chat=True)
    )


def test_a_record_without_settings_keeps_the_text_by_which_jobs_know_it():
    record = json.loads(StoredPrompts([StoredPrompt("a", (1,))], True, 2).to_json())
    assert list(record) == ["prompts", "prompt_index", "end", "end_of_turn"]


def test_the_settings_belong_to_a_job(space, tmp_path):
    job = {"prompts": "hi", "chat": True, "system": "S", "output": tmp_path / "v.npz"}
    vectors = space.encode("ok", **job)
    assert space.decode(vectors) == space.decode(vectors, prompts="hi") == ["ok"]
    np.testing.assert_array_equal(space.encode("ok", **job).z, vectors.z)
    # These variables change no id, and still make another job.
    with pytest.raises(ss.InputError, match="chat_template_kwargs was None"):
        space.encode("ok", **job, chat_template_kwargs=NO_THINKING)
    with pytest.raises(ss.InputError, match="system was 'S' and is now 'T'"):
        space.encode("ok", **job | {"system": "T"})


def test_both_answers_of_a_pair_are_scored_after_its_prompt(space):
    pairs = [MinimalPair("ok", "no", prompt=prompt) for prompt in ("hi", [message("user", "yo")])]
    found = judge_pairs(space, pairs, chat=True, system="S")
    prompts = ["hi", "hi", "yo", "yo"]
    expected = space.score(["ok", "no"] * 2, prompts=prompts, chat=True, system="S").log_prob
    np.testing.assert_allclose([one[1:] for one in found], expected.reshape(2, 2), rtol=1e-5)
    with pytest.raises(ss.InputError, match="needs --chat"):
        judge_pairs(space, pairs)


CALLED = [message("user", "x"), {"role": "assistant", "tool_calls": [{}]}, message("tool", "y")]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"chat_template_kwargs": {"enable_thinkng": False}}, "did you mean 'enable_thinking'"),
        ({"chat_template_kwargs": {"enable_thinking": "false"}}, "true or false"),
        ({"chat_template_kwargs": {"messages": []}}, "cannot set messages"),
        ({"chat_template_kwargs": '{"mood": 1}'}, "by their names"),
        ({"chat_template_kwargs": {"mood": object()}}, "plain JSON"),
        ({"chat_template_kwargs": NO_THINKING, "chat": False}, "needs --chat"),
        ({"system": "S", "chat": False, "prompts": None}, "needs --chat"),
        ({"system": ["S"]}, "must be a string"),
        ({"system": "S", "prompts": [257, 1]}, "takes no system message"),
        ({"prompts": [message("narrator", "x")]}, r"prompts\[0\]: message 1 has the unknown role"),
        ({"prompts": [message("developer", "x"), message("user", "y")]}, "leaves out a developer"),
        ({"prompts": CALLED}, "leaves out tool_calls"),
    ],
)
def test_what_would_silently_do_nothing_is_refused(space, options, cause):
    for call in (space.encode, space.score):
        with pytest.raises(ss.InputError, match=cause):
            call("ok", **{"prompts": "hi", "chat": True} | options)


def with_added_space(folder):
    """Gives it a tokenizer like Mistral's, which puts a space before the first word of a text."""
    content = json.loads((folder / "tokenizer.json").read_text())
    pieces = ["▁", "\n", ":", *string.ascii_letters]
    vocab = {piece: at for at, piece in enumerate(pieces)}
    vocab |= {f"<0x{at:02X}>": at for at in range(len(pieces), 256)}
    vocab |= {one["content"]: one["id"] for one in content["added_tokens"]}
    step = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    model = {"type": "BPE", "vocab": vocab, "merges": []}
    change_json(folder / "tokenizer.json", model=model, pre_tokenizer=step, decoder=step)
    return folder


@pytest.mark.parametrize("adds_a_space", [False, True])
@pytest.mark.parametrize("gap", ["", " "])
def test_an_answer_has_the_ids_that_it_has_in_the_whole_chat(tmp_path, adds_a_space, gap):
    folder = chat_folder(tmp_path, CHAT_TEMPLATE.replace("}:{", f"}}:{gap}{{"))
    space = ss.load(with_added_space(folder) if adds_a_space else folder)
    prompts = ["hi", [message("user", "hi"), message("assistant", "o")]]
    examples = examples_to_fit(space.model, space.tokenize(["ok", "k"]), prompts, True, True, 9)
    whole = template_of(space.model)([message("user", "hi"), message("assistant", "ok")])
    assert [[*one.prompt.ids, *one.ids] for one in examples] == [whole, whole]

    wrapped(space, prompts).save(tmp_path / "v.npz")
    vectors = ss.Vectors.load(tmp_path / "v.npz")
    for given in (None, prompts, ["other", prompts[1]]):
        _, restored = vectors_and_prompts(space.model, space.provenance, vectors, given, None)
        tokenizers = [tokenizer_after(prompt, space.model.tokenizer) for prompt in restored]
        texts = [
            one.decode(example.ids.tolist())
            for one, example in zip(tokenizers, examples, strict=True)
        ]
        assert texts == ["ok", "k"]


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize(
    ("prompt", "before"),
    [
        ("hi", ASKED),
        ([{"role": "user", "content": "hi", "name": None}], ASKED),
        (
            [message("user", "hi"), message("assistant", "o")],
            f"{ASKED}<think></think>o<|over|><|turn|>a:",
        ),
    ],
)
def test_a_job_of_the_first_release_keeps_its_prompts(
    space, tmp_path, monkeypatch, caplog, is_finished, prompt, before
):
    turns = [message("user", prompt)] if isinstance(prompt, str) else prompt
    template = template_of(space.model)
    stored = Prompt(prompt, tuple(template.generation_ids(turns)), template.end_of_turn)
    job = {"prompts": [prompt], "chat": True, "output": tmp_path / "v.npz"}
    with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
        patch.setattr("sentspace_jax.space.examples.read_prompts", lambda *_: [stored])
        if not is_finished:
            patch.setattr(JobOutput, "write", Mock(side_effect=KeyboardInterrupt))
        space.encode("ok", **job)
    vectors = space.encode("ok", **job)
    assert spelled(space, vectors.framing.prompts) == [before]
    assert "release 0.1.0 began" in caplog.text
    assert next_prompt(space, vectors, [prompt], Place.ANSWER) == before


def test_reasoning_that_the_template_leaves_out_gives_a_plain_answer(tmp_path, caplog):
    # Like QwQ's, this template has an empty block of reasoning only in its generation prompt.
    template = CHAT_TEMPLATE + "{% if add_generation_prompt %}<think></think>{% endif %}"
    model = ss.load(chat_folder(tmp_path, template)).model
    reasoned = [message("user", "hi"), {"role": "assistant", "content": "", "thinking": "hm"}]
    plain, *others = read_prompts(model, ["hi", reasoned, reasoned], True)
    assert [prompt.ids for prompt in others] == [plain.ids] * 2
    assert caplog.text.count("leaves out the reasoning of 2 answers") == 1


@pytest.mark.parametrize("adds_a_space", [False, True])
@pytest.mark.parametrize("trims", [False, True])
def test_an_answers_leading_space_is_not_doubled(tmp_path, adds_a_space, trims):
    content = "m.content | trim" if trims else "m.content"
    template = f"{{% for m in messages %}}<|turn|>{{{{ m.role }}}}: {{{{ {content} }}}}<|over|>"
    template += "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant:{% endif %}"
    folder = chat_folder(tmp_path, template)
    model = ss.load(with_added_space(folder) if adds_a_space else folder).model
    [example] = examples_to_fit(model, tokenize(model, [" ok"]), "hi", True, True, 9)
    whole = template_of(model)([message("user", "hi"), message("assistant", " ok")])
    assert [*example.prompt.ids, *example.ids] == whole
    decoded = tokenizer_after(example.prompt, model.tokenizer).decode(example.ids.tolist())
    assert decoded == example.text == ("ok" if trims else " ok")


def test_given_ids_have_their_start_and_end_token_once(space):
    start = space.model.tokenizer.start_id
    over = template_of(space.model).end_of_turn
    line_break = space.model.tokenizer.encode("\n")
    texts = [[5, 6], [start, 5, 6], [5, 6, over], [start, 5, 6, over, *line_break]]
    found = space.score(texts, prompts="hi", chat=True)
    assert found.tokens.tolist() == [found.tokens[0]] * 4
    np.testing.assert_allclose(found.log_prob, found.log_prob[0], rtol=1e-5)
    [unended] = examples_to_fit(space.model, space.tokenize(texts[2]), "hi", True, False, 9)
    assert unended.ids.tolist() == texts[2]


def test_a_job_on_ids_with_a_start_token_is_found_done_whichever_release_began_it(
    space, tmp_path, monkeypatch
):
    ids = [space.model.tokenizer.start_id, 5]
    with monkeypatch.context() as patch:
        patch.setattr("sentspace_jax.space.examples.trimmed", lambda _, examples: examples)
        space.encode(ids, output=tmp_path / "old.npz", steps=2)
    space.encode(ids, output=tmp_path / "new.npz", steps=2)
    for name, fitted in [("old.npz", ids), ("new.npz", [5])]:
        vectors = space.encode(ids, output=tmp_path / name, steps=2)
        assert space.fitted_examples(ids, vectors)[0].content == fitted


def test_each_answer_of_a_pair_is_scored_after_its_own_reasoning(space):
    prompts = [
        [message("user", "hi"), {"role": "assistant", "content": "", "reasoning": words}]
        for words in ("so", "hm")
    ]
    pair = MinimalPair("ok", "ok", prompt=prompts[0], bad_prompt=prompts[1])
    [found] = judge_pairs(space, [pair], chat=True)
    expected = space.score(["ok", "ok"], prompts=prompts, chat=True).log_prob
    np.testing.assert_allclose(found[1:], expected, rtol=1e-5)
    assert expected[0] != expected[1]


def test_ids_that_seem_padded_get_a_notice(space, caplog):
    space.tokenize([[1, 2], [3, 256]])
    assert not caplog.text
    space.tokenize([[1, 2, 3], [3, 256, 256], [256, 256, 3]])
    assert "2 of 3 texts seem to be padded" in caplog.text
