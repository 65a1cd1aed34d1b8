import io
import re
import sys
import threading

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.cli import heartbeat
from sentspace_jax.cli.main import main
from sentspace_jax.models import loading
from sentspace_jax.process import activity
from sentspace_jax.process.progress import progress_bar


def said(labels, repeats, output=()):
    """The seconds at which it speaks, given each second's activity and those of other output."""
    beat, last, spoken = heartbeat.Heartbeat(0, repeats), 0, {}
    for now, label in enumerate(labels):
        last = now if now in output else last
        line = beat.line(label, now, last)
        if line:
            spoken[now] = line
            last = now
    return spoken


def test_a_terminal_hears_of_each_long_activity_once(monkeypatch):
    monkeypatch.setattr(heartbeat, "PATIENCE", 2)
    assert said(["loading"] * 2, False) == {}
    spoken = said(["loading"] * 3 + ["compiling"] * 9 + ["fitting"] * 9, False)
    assert spoken == {
        2: "loading (2 s so far)",
        4: "compiling (4 s so far)",
        12: "fitting (12 s so far)",
    }
    assert said(["fitting"] * 9, False, output=range(9)) == {}


def test_a_log_gets_few_lines_in_an_hour(monkeypatch):
    monkeypatch.setattr(heartbeat, "PATIENCE", 2)
    seconds = list(said(["fitting"] * 3600, True))
    assert seconds[:10] == list(range(2, 21, 2)) and len(seconds) < 70 and seconds[-1] > 3000


def test_a_bar_and_a_compilation_are_activities():
    seen = []

    def traced(x):
        seen.append(activity.current())
        return x

    with progress_bar("fitting", unit="sentences", shown=True):
        jax.jit(traced)(np.float32(1))
        seen.append(activity.current())
    assert [*seen, activity.current()] == ["compiling", "fitting", None]


def test_loading_and_waiting_for_input_are_activities(monkeypatch):
    seen = []

    class Pipe(io.BytesIO):
        def read1(self, *size):
            seen.append(activity.current())
            return super().read1(*size)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Pipe(b"A line.")))
    assert ss.read_sentences("-") == ["A line."] and seen[0] == "waiting for input"
    monkeypatch.setattr(loading, "read_model", lambda *_: activity.current())
    assert loading.load_model() == "loading"


@pytest.mark.parametrize("quiet", [False, True])
def test_a_command_that_is_held_up_says_why_unless_it_is_quiet(quiet, monkeypatch, capsys):
    spoke, line, lines = threading.Event(), heartbeat.Heartbeat.line, []

    def watched(*arguments):
        if any(lines):  # one poll later, it has been written
            spoke.set()
        lines.append(line(*arguments) if arguments[1] == "downloading" else None)
        return lines[-1]

    def load(*_, **__):
        with activity.activity("downloading"):
            spoke.wait(0.5 if quiet else 60)
        raise ss.InputError("no model")

    monkeypatch.setattr(heartbeat, "PATIENCE", 0)
    monkeypatch.setattr(heartbeat.Heartbeat, "line", watched)
    monkeypatch.setattr(ss, "load", load)
    assert main(["recover", "--text", "a", *["--quiet"] * quiet]) == 2
    out, err = capsys.readouterr()
    assert out == "" and err.endswith("sentspace: error: no model\n")
    assert bool(re.match(r"downloading \(\d+ s so far\)\n", err)) != quiet


def test_a_bar_that_a_signal_left_half_made_goes_quietly(monkeypatch):
    kind, lost = type(progress_bar("idle", unit="rows", shown=False)), []
    monkeypatch.setattr(sys, "unraisablehook", lost.append)
    kind.__new__(kind)
    assert not lost
