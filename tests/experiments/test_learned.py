import json

import pytest

from common.reporting import read_table
from steering import steering_data as data
from tests.helpers import change_json, chat_folder


@pytest.mark.parametrize("name", ["opening", "question", "lower-case", "no-commas"])
def test_a_style_is_found_in_a_restyled_answer_and_not_in_a_plain_or_a_very_short_one(name):
    style = data.STYLES[name]
    answer = "Owls hunt at night, mostly."
    assert style.is_in(style.restyle(answer)) and not style.is_in(answer)
    assert not style.is_in("") and not style.is_in("so what?")


def test_answers_are_judged_by_whole_first_lines_and_facts_by_the_starts_of_words():
    assert data.Pair("", " cold").is_answered_by(" cold\n\nQ: up")
    assert not data.Pair("", " cold").is_answered_by(" cold water")
    assert data.Fact("", "", "Yen").is_in("the yen.")
    assert not data.Fact("", "", "red").is_in("It is covered.")
    assert data.whole_sentences("It is 3.5 m. It can\nfly.") == "It is 3.5 m."


@pytest.mark.slow
def test_every_part_writes_a_row_for_each_method(launch, tmp_path):
    def write(name, content):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_text(content)

    relation = {"prompt_templates": ["{} is"], "samples": [{"subject": "A", "object": "b"}]}
    for name in data._QUESTIONS:
        write(f"facts/{name}.json", json.dumps(relation))
    write("tasks/t.json", json.dumps([{"input": f"{n}", "output": "y"} for n in range(70)]))
    write("instructions/prompts.jsonl", "".join(f'{{"prompt": "Ask {n}"}}\n' for n in range(84)))
    write("wikipedia/test.txt", "An owl woke.\nA fox slept.\n")
    for side in "01":
        write(f"yelp/reference.{side}", "".join(f"bad {n}\tGood {n}.\n" for n in range(55)))
    model = chat_folder(tmp_path)
    change_json(model / "config.json", max_position_embeddings=512)
    models = [f"--{role}_model={model}" for role in ("base", "chat", "teacher")]
    cases = "--tasks=t", "--styles=opening", "--instructions=ahoy", "--preferences=sentiment"
    launch("learned", "--data=data", "--output=out", "--most=4", "--max_tokens=6", *models, *cases)

    def methods(part):
        return set(read_table(tmp_path / "out" / f"learned.{part}.csv")["method"])

    vectors = {"learn", "no vector", "mean difference"}
    assert methods("preferences") == vectors
    assert methods("tasks") == vectors | {"Adam", "ten examples"}
    for part in ("styles", "pirate", "imitation"):
        assert methods(part) == vectors | {"Adam", "prompt"}
    assert len(methods("sums")) == 4
