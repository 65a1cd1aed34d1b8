"""What a release named is still there, and the check of that can fail."""

import argparse
import dataclasses
import hashlib
from typing import NamedTuple, Protocol

import pytest

from tests.released.interface import PINNED, breaks, describe, flags, interface, read_interface


def test_programs_written_against_a_release_keep_working():
    now = interface()
    assert [line for path in PINNED for line in breaks(read_interface(path), now)] == []


def test_the_first_list_never_changes():
    [path] = [path for path in PINNED if path.name == "interface.txt"]
    assert hashlib.sha256(path.read_text().encode()).hexdigest()[:16] == "c483992eb1b7053c"


RELEASED = """
class Found(NamedTuple):
    text: str
    score: float

@dataclasses.dataclass
class Settings:
    size: int = 3

class Solver(Protocol):
    def step(self): ...

def find(text, beam=1, *, seed=0) -> list[Found]: ...

parser.add_argument("input")
parser.add_argument("--top", default=5)
parser.add_argument("--format", choices=["csv", "text"])
"""


def facts_of(source):
    scope = {"__name__": __name__, "parser": argparse.ArgumentParser()}
    scope |= {"dataclasses": dataclasses, "NamedTuple": NamedTuple, "Protocol": Protocol}
    exec(source, scope)
    public = {name: scope[name] for name in ("Settings", "Solver", "find", "new") if name in scope}
    return describe(public, __name__) | flags("run", scope["parser"])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def find", "def seek", "find is gone"),
        ("beam=1", "beam=5", "find: beam: default was 1 and is now 5"),
        ("beam=1", "width=1", "find: beam is gone"),
        ("beam=1", "beam", "find: beam is now required"),
        ("beam=1", "new=0, beam=1", "find: beam: position was 1 and is now 2"),
        ("beam=1, *", "*, beam=1", "find: beam: position was 1 and is now None"),
        ("(text,", "(text, /,", "find: text: keyword was True and is now None"),
        ("seed=0", "seed=0, new", "find: new is now required"),
        ("list[Found]", "Found", "find: returns was list[Found] and is now Found"),
        ("score: float", "loss: float", "returned Found.score is gone"),
        ("score: float", "score: str", "returned Found.score: type was float and is now str"),
        ("score: float", "score: float\n    new: int = 0", "returned Found: fields was"),
        ("int = 3", "int = 4", "Settings: size: default was 3 and is now 4"),
        ("(self): ...", "(self): ...\n    def new(self): ...", "Solver: new is now required"),
        ("--top", "--best", "run: --top is gone"),
        ("default=5", "default=6", "run: --top: default was 5 and is now 6"),
        ("default=5", "default=5, required=True", "run: --top is now required"),
        ("default=5", "default=5, nargs=2", "run: --top: values was"),
        ('"csv", ', "", "run: --format: choices was"),
        ("def find", "def new(text): ...\ndef find", None),
        ("seed=0", "seed=0, new=None", None),
        ("*, seed=0", "seed=0", None),
        ("(text,", "(text='',", None),
        ("list[Found]", "list[Found | str] | None", None),
        ("int = 3", "int | None = 3\n    new: int = 0", None),
        ('"csv", ', '"csv", "new", ', None),
        ('"input")', '"input", nargs="*")\nparser.add_argument("--new")', None),
    ],
)
def test_the_check_tells_a_break_from_an_addition(old, new, cause):
    assert RELEASED.count(old) == 1
    found = breaks(facts_of(RELEASED), facts_of(RELEASED.replace(old, new)))
    assert any(line.startswith(cause) for line in found) if cause else not found, found
