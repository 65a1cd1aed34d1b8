"""--strength, and what each command says about a learned vector."""

import dataclasses
import json
import re
import shlex

import numpy as np
import pytest
from safetensors.numpy import load_file

import sentspace_jax as ss
from sentspace_jax.cli.main import build_parser
from sentspace_jax.storage.vector_file import text_checksum
from tests.helpers import CHAT_TEMPLATE, chat_folder, read_rows
from tests.other_vectors import normal
from tests.steering_vectors import learned

FAULT = re.compile(r"recovered|empty|imported|fail[eu]|warning|refit|step_limit", re.IGNORECASE)
SETTINGS = {"system": "Be brief.", "chat_template_kwargs": {"mood": "!"}}
GREEDY = "--temperature", 0, "--max-tokens", 6


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    template = "{{ mood }}" + CHAT_TEMPLATE
    return ss.load(chat_folder(tmp_path_factory.mktemp("chat"), template), site="block:2")


@pytest.fixture(scope="module")
def exact(space):
    """A random vector, recorded as a narrow fit to the first three tokens that it says."""
    vectors = space.wrap(normal(space.dim), end=False, max_tokens=6)
    return dataclasses.replace(
        vectors,
        recovered=np.array([True]),
        status=np.array(["recovered"]),
        margin=np.float32([0.001]),
        evaluations=np.array([7]),
        by_ids=np.array([True]),
        text_length=np.array([3]),
        text_checksum=np.uint32([text_checksum(space.search(vectors)[0].ids[:3])]),
    )


@pytest.mark.parametrize("value", ["-1", "-.5", "-1e-1", "-2.E+1"])
def test_a_negative_number_is_a_value_and_not_a_flag(value):
    """It fails on a Python whose argparse no longer heeds what `Command.add_to` sets."""
    args = build_parser().parse_args(["score", "--strength", value, "--text", f"{value},0.5"])
    assert (args.strength, args.text) == (float(value), [f"{value},0.5"])


@pytest.mark.parametrize("strength", ["-5e-1", "0"])
def test_a_strength_gives_what_the_scaled_file_gives(run, exact, strength):
    exact.save("v.npz")
    (float(strength) * exact).save("scaled.npz")
    for command in (
        ["decode"],
        ["generate", *GREEDY, "--vectors"],
        ["score", "--text=ab", "--vectors"],
    ):
        found = run(*command, "v.npz", "--strength", strength)
        assert found == run(*command, "scaled.npz") and found[0] == 0
        assert found[1] != run(*command, "v.npz")[1]
    export = "export", "v.npz", "--format=safetensors", "--output=out", "--strength", strength
    status, _, said = run(*export)
    assert status == 0 and "need not say its text" in said and "not recovered" not in said
    assert np.array_equal(load_file("out")["offsets"], float(strength) * exact.z)


def test_decode_measures_which_texts_come_back_at_a_strength(run, tmp_path, space, exact):
    exact.save("v.npz")
    assert run("decode", "v.npz", "--strength", 1.0001, "--strict")[0] == 0
    status, _, said = run("decode", "v.npz", "--strength", 0, "--strict", "--output", "rows.jsonl")
    assert status == 1 and "need not say the texts" in said and "recovered 0 of 1" in said
    [row] = read_rows(tmp_path / "rows.jsonl")
    assert (row["status"], row["margin"]) == ("changed", None)
    assert space.verify(1.0001 * exact) + space.verify(0 * exact) == ["recovered", "changed"]


def test_the_methods_scale_arrays_too_and_zero_is_the_plain_model(space, exact):
    plain = space.score("ab", end=False).log_prob
    assert space.score("ab", exact, strength=0).log_prob == plain
    half = space.score("ab", exact / 2).log_prob
    assert space.score("ab", exact.z[0].tolist(), strength=0.5, end=False).log_prob == half != plain
    assert space.decode(exact, strength=-1) == space.decode(-exact) != space.decode(exact)
    with pytest.raises(ss.InputError, match="none were given"):
        space.generate("a", strength=2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("score --text a --strength 1", "needs --vectors"),
        ("generate --strength 2 --model absent", "needs --vectors"),
        ("decode v.npz --strength nan", "finite"),
        ("decode v.npz --strength 1e39", "too large"),
        ("export v.npz --format gguf --output v.gguf --strength 2 --margin 1", "at strength 1"),
    ],
)
def test_a_bad_strength_is_refused(run, exact, line, cause):
    exact.save("v.npz")
    status, _, said = run(*line.split())
    assert status == 2 and cause in said


@pytest.mark.parametrize("chat", [False, True])
def test_no_command_finds_fault_with_a_learned_vector(run, space, chat):
    vector = learned(space, chat=chat, **(SETTINGS if chat else {}))
    for vectors in (vector, vector / 2 + learned(space, 1, chat)):
        vectors.save("v.npz")
        assert ss.Vectors.load("v.npz").is_learned and "learned" in repr(vectors)
        assert "learned steering vector" in run("info", "v.npz")[1]
        for command in (
            ["info", "v.npz"],
            ["decode", "v.npz", "--prompt=Hi"],
            ["generate", "--vectors=v.npz", "--prompt=Hi", *GREEDY],
            ["score", "--vectors=v.npz", "--prompt=Hi", "--text=ab"],
            ["export", "v.npz", "--format=gguf", "--output=v.gguf", "--overwrite"],
            ["export", "v.npz", "--format=safetensors", "--output=out", "--overwrite"],
        ):
            status, printed, said = run(*command)
            assert status == 0 and not FAULT.search(printed + said), command
        assert np.array_equal(ss.Vectors.load("v.gguf").z, vectors.z)
        status, _, said = run("decode", "v.npz")
        assert status == 2 and "needs something to answer: give --prompt" in said


def test_a_learned_vector_keeps_its_system_message_and_variables(run, space):
    learned(space, chat=True, **SETTINGS).save("v.npz")
    vector = ss.Vectors.load("v.npz")
    spelled = {"prompts": "Hi", "chat": True, **SETTINGS}
    own = space.score("ab", vector, prompts="Hi").log_prob
    assert own == space.score("ab", vector.z, **spelled).log_prob
    assert own != space.score("ab", vector, prompts="Hi", system="").log_prob
    assert space.search(vector, prompts="Hi") == space.search(vector.z, max_tokens=6, **spelled)

    chat = shlex.split(run("export", "v.npz", "--format=gguf", "--output=a")[2].splitlines()[-1])
    assert chat[0] == "llama-cli" and chat[chat.index("--system-prompt") + 1] == "Be brief."
    said = run("export", "v.npz", "--format=safetensors", "--output=b")[2]
    assert "system message 'Be brief.'" in said and '{"mood": "!"}' in said


def test_outside_a_chat_the_usage_has_the_start_token_and_a_place_for_a_prompt(run, space):
    learned(space).save("v.npz")
    said = run("export", "v.npz", "--format=gguf", "--output=a")[2]
    assert json.loads(shlex.split(said.splitlines()[-2])[-1])["prompt"] == [256, "Your prompt"]
    said = run("export", "v.npz", "--format=safetensors", "--output=b")[2]
    assert "start token (id 256)" in said and "a prompt of yours" in said


@pytest.mark.parametrize("before_answer", ["</think>", ""])
def test_a_learned_vector_goes_on_after_an_empty_block_of_reasoning(run, tmp_path, before_answer):
    template = CHAT_TEMPLATE.replace("<|turn|>", "").replace(
        "}}:", "}}:{% if message.role == 'assistant' %}" + before_answer + "{% endif %}"
    )
    folder = chat_folder(tmp_path, template)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["added_tokens"][1] |= {"content": "</think>", "special": False}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    space = ss.load(folder, site="block:2")
    vector = learned(space, chat=True)
    [sample] = space.generate("Hi", vector, temperature=0, max_tokens=6)
    assert sample.log_prob == pytest.approx(space.search(vector, prompts="Hi")[0].log_prob, 1e-4)
    vector.save("v.npz")
    said = run("export", "v.npz", "--format=gguf", "--output=a")[2]
    assert ('"enable_thinking": false' in said) == bool(before_answer)


def test_a_shared_fit_on_the_likelihood_is_no_failure(run, space):
    fit = {"shared": True, "objective": "likelihood", "steps": 1, "max_tokens": 6}
    style = space.encode(["abc", "xyz"], prompts=["Hi", "Ho"], **fit)
    style.save("v.npz")
    assert not style.recovered.any() and not FAULT.search(repr(style))
    assert re.search("when fitted +2 fitted", run("info", "v.npz")[1])
    for format in ("gguf", "safetensors"):
        status, _, said = run("export", "v.npz", "--format", format, "--output", format)
        assert status == 0 and not FAULT.search(said)
