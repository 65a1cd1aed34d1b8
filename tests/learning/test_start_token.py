"""A vector for plain prompts is trained both with and without the start token."""

import pytest

import sentspace_jax as ss
from sentspace_jax.learning.items import Item
from sentspace_jax.learning.lanes import Passage
from sentspace_jax.learning.runner import Runner
from sentspace_jax.learning.start_token import (
    drop_alternate_starts,
    start_is_optional,
    without_start,
)
from tests.gguf_models import tiny_gguf
from tests.helpers import change_json, chat_folder

START = 256
PROMPTS = [f"{a}{b}?" for a in "ab" for b in "wxyz"]


def adding(folder, place):
    """Makes the folder's tokenizer put its special token at a place: 0 is first, and 1 is last."""
    name = "<|endoftext|>"
    single = [{"Sequence": {"id": "A", "type_id": 0}}]
    single.insert(place, {"SpecialToken": {"id": name, "type_id": 0}})
    pair = [*single, {"Sequence": {"id": "B", "type_id": 0}}]
    template = {"type": "TemplateProcessing", "single": single, "pair": pair}
    template["special_tokens"] = {name: {"id": name, "ids": [START], "tokens": [name]}}
    change_json(folder / "tokenizer.json", post_processor=template)
    return folder


def test_the_start_is_optional_unless_the_tokenizer_adds_it(tmp_path):
    folder = chat_folder(tmp_path)
    assert start_is_optional(ss.load(folder).model)
    assert not start_is_optional(ss.load(adding(folder, 0)).model)
    assert start_is_optional(ss.load(adding(folder, 1)).model)


@pytest.mark.parametrize("adds", [False, True])
def test_a_gguf_file_says_whether_llama_cpp_adds_it(adds, tmp_path):
    path = tiny_gguf(tmp_path / "m.gguf", metadata={"tokenizer.ggml.add_bos_token": adds})
    assert start_is_optional(ss.load(path).model) == (not adds)


def test_a_prompted_answer_keeps_its_targets_and_each_item_takes_its_turn():
    items = [Item((Passage((START, prompt, 8, 9), 2),)) for prompt in (1, 2)]
    bare = [Item((Passage((prompt, 8, 9), 2),)) for prompt in (1, 2)]
    assert drop_alternate_starts(items, 0) == [items[0], bare[1]]
    assert drop_alternate_starts(items, 1) == [items[1], bare[0]]


def test_a_text_without_a_prompt_loses_its_first_target_and_so_does_its_teacher():
    item = without_start(Item((Passage((START, 7, 8, 9), 3),), Passage((START, 1, 7, 8, 9), 3)))
    assert item.targets == item.teacher.targets == (8, 9)
    assert item.teacher.ids == (START, 1, 7, 8, 9)


def test_a_pair_without_a_prompt_loses_its_start_if_its_answers_begin_alike():
    pair = Item((Passage((START, 7, 1, 9), 3), Passage((START, 7, 2, 9), 3)))
    assert without_start(pair).targets == (1, 9, 2, 9)


def test_an_item_that_would_teach_nothing_keeps_its_start():
    lone = Item((Passage((START, 7), 1),))
    pair = Item((Passage((START, 1, 9), 2), Passage((START, 2, 9), 2)))
    assert (without_start(lone), without_start(pair)) == (lone, pair)


@pytest.mark.parametrize(("chat", "adds"), [(False, False), (False, True), (True, False)])
def test_only_plain_prompts_of_such_a_model_are_read_both_ways(chat, adds, tmp_path, monkeypatch):
    folder = adding(chat_folder(tmp_path), 0) if adds else chat_folder(tmp_path)
    firsts = set()
    gradient = Runner.gradient

    def watched(runner, z, losses):
        firsts.update(loss.item.passages[0].ids[0] for loss in losses)
        return gradient(runner, z, losses)

    monkeypatch.setattr(Runner, "gradient", watched)
    vector = ss.learn(folder, ["y"] * 8, prompts=PROMPTS, chat=chat, steps=2)
    is_optional = not chat and not adds
    assert START in firsts and any(first < START for first in firsts) == is_optional
    assert (0.5 * vector).fitting.get("start_is_optional", False) == is_optional
    offset = ss.load_for(vector).wrap(vector.z)
    assert "start_is_optional" not in (vector + offset).fitting
