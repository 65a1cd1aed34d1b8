import argparse
import re
import shlex
from pathlib import Path

import pytest

from sentspace_jax.cli.main import build_parser
from tests.helpers import change_json, chat_folder

ROOT = Path(__file__).parents[2]
SECONDARY = ["file formats", "execution plan", "several hosts"]


def parsers_of(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                yield from parsers_of(inner)


PARSERS = {parser.prog: parser for parser in parsers_of(build_parser())}


def examples_of(name):
    """The command lines that a command's help shows."""
    return re.findall(r"^  (sentspace .*)", PARSERS[name].format_help(), re.MULTILINE)


@pytest.mark.parametrize("name", PARSERS)
def test_each_command_shows_an_example_of_itself_that_parses(name):
    examples = examples_of(name)
    assert any(f"{line} ".startswith(f"{name} ") for line in examples)
    for line in examples:
        words = shlex.split(line)[1:]
        PARSERS["sentspace"].parse_args(words)
        assert all((ROOT / word).is_file() for word in words if word.startswith("examples/"))


@pytest.mark.parametrize("name", PARSERS)
def test_examples_come_first_and_formats_the_plan_and_hosts_last(name):
    text = PARSERS[name].format_help()
    titles = re.findall(r"^(\w.*):$", text, re.MULTILINE)
    assert titles[0].startswith("examples")
    secondary = [title for title in SECONDARY if title in titles]
    assert titles[len(titles) - len(secondary) :] == secondary
    if "--encoding" in text:
        assert (
            text.index("\nmain flags:") < text.index("\nfile formats:") < text.index("--encoding")
        )


def test_the_overview_lists_every_command():
    for name in PARSERS.keys() - {"sentspace"}:
        parent, _, word = name.rpartition(" ")
        assert re.search(rf"^  {word}  +[A-Z].*\.$", PARSERS[parent].format_help(), re.MULTILINE)


@pytest.mark.parametrize("name", PARSERS)
def test_help_fits_a_narrow_terminal_and_breaks_no_flag(name, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = PARSERS[name].format_help().splitlines()
    wrapped = [line for line in lines if "sentspace " not in line]
    assert [line for line in wrapped if len(line) > 80 or re.search(r"\w-$", line)] == []


@pytest.mark.slow
def test_the_examples_run(run, tmp_path):
    # A folder comes before a hub id of the same name, so a tiny model stands in for the chat model.
    Path("HuggingFaceTB").mkdir()
    folder = chat_folder(tmp_path).rename("HuggingFaceTB/SmolLM2-135M-Instruct")
    change_json(folder / "config.json", max_position_embeddings=512)
    Path("examples").symlink_to(ROOT / "examples")
    for line in dict.fromkeys(line for name in PARSERS for line in examples_of(name)):
        status, _, errors = run(*shlex.split(line)[1:])
        assert status == 0, (line, errors)
