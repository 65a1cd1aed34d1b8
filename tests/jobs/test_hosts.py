"""Hosts that fail or are stopped, as real processes on the loopback address."""

import os
import re
import signal
import time

import pytest

import sentspace_jax as ss
from sentspace_jax.training.checkpoints import Checkpoints
from tests import forking
from tests.helpers import CORPUS, free_port

slow = pytest.mark.slow
TRAIN = "sentspace train corpus.txt --units 16 --vocab-size 340 --byte-noise 0 --batch-size 64"
TRAIN += " --layers 1 --output trained --steps 1000000 --eval-every 1000000"
ENCODE = "sentspace encode corpus.txt --output v.npz"
SWEEP = "experiments/sweep.py --datasets=corpus.txt --output=sweep"


def last_of_each_flag(command):
    """The command's words, without the flags that a later one replaces."""
    start, *flags = command.split(" --")
    by_name = {re.split("[ =]", flag)[0]: flag for flag in flags}
    return " --".join([start, *by_name.values()]).split()


class Hosts:
    """Two processes in one folder."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, command, own=("", ""), devices=(1, 1), **options):
        address, self.processes = f"127.0.0.1:{free_port()}", []
        for index in range(2):
            place = f"--coordinator={address} --host-count=2 --host-index={index}"
            if not command.startswith("sentspace"):
                place = place.replace("host-", "host_")
            flags = os.environ.get("XLA_FLAGS", "")
            flags += f" --xla_force_host_platform_device_count={devices[index]}"
            self.processes.append(
                forking.start(
                    last_of_each_flag(f"{command} {own[index]} {place}"),
                    cwd=self.folder,
                    log=self.folder / f"log-{index}",
                    variables={"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags.strip()},
                    **options,
                )
            )

    def start_program(self, text, **options):
        (self.folder / "program.py").write_text(text)
        self.start(str(self.folder / "program.py"), **options)

    def wait_for(self, pattern):
        while not any(self.folder.glob(pattern)):
            assert all(process.is_alive() for process in self.processes), self.logs()
            time.sleep(0.01)

    def signal(self, number, indices):
        for index in indices:
            os.kill(self.processes[index].pid, number)

    def finish(self):
        """Gives up before JAX's own time limits could end a host that was left waiting."""
        return [forking.finish(process, patience=90) for process in self.processes]

    def logs(self):
        """Their lines, less progress bars and the greeting of some versions of JAX."""
        texts = ((self.folder / f"log-{index}").read_text() for index in range(2))
        noise = re.compile(r"\s*$|\[Gloo]|\w+: +\d+%\|")
        return [[line for line in text.splitlines() if not noise.match(line)] for text in texts]


@pytest.fixture
def two(tmp_path, corpus):
    hosts = Hosts(tmp_path)
    yield hosts
    for process in hosts.processes:
        process.kill()


@pytest.mark.parametrize(
    ("command", "flag", "failing"),
    [
        (ENCODE, "--model=./missing", 0),
        (ENCODE, "--output=missing/v.npz", 1),
        pytest.param("sentspace recover corpus.txt", "--model=./missing", 1, marks=slow),
        pytest.param(TRAIN, "--dev=missing", 0, marks=slow),
        pytest.param(TRAIN, "--dev=missing", 1, marks=slow),
        pytest.param(SWEEP, "--models=./missing", 1, marks=slow),
    ],
)
def test_an_error_on_one_host_ends_both_with_one_line(two, command, flag, failing):
    two.start(command, own=[flag if index == failing else "" for index in range(2)])
    assert two.finish() == [2, 2], two.logs()
    (own,), (*notices, other) = two.logs()[failing], two.logs()[1 - failing]
    assert not any(re.match("sentspace|Traceback", line) for line in notices)
    assert "missing" in own and other == own.replace("error: ", f"error: host {failing}: ")


IN_A_COLLECTIVE = """
import jax, launching, numpy as np
from sentspace_jax.jobs import hosts
launching.define_host_flags()
def run():
    leader = jax.process_index() == 0
    hosts.exchange_shares(np.zeros(2, np.int32))
    if leader == LEADER_FAILS:
        raise KeyError("bug")
    hosts.exchange_shares(np.zeros(2, np.int32))
launching.launch(run)
"""


@pytest.mark.parametrize("failing", [0, pytest.param(1, marks=slow)])
def test_a_bug_ends_a_host_that_waits_in_a_collective(two, failing):
    two.start_program(IN_A_COLLECTIVE.replace("LEADER_FAILS", str(failing == 0)))
    assert two.finish() == [1, 1], two.logs()
    assert "Traceback" in two.logs()[failing][0]
    assert two.logs()[1 - failing] == [f"sentspace: error: host {failing}: KeyError: 'bug'"]


@slow
def test_a_checkpoint_that_cannot_be_saved_ends_both(two):
    two.start(f"{TRAIN} --eval-every 2 --stop-at 1")
    assert two.finish() == [0, 0], two.logs()
    two.start(f"{TRAIN} --eval-every 2", largest_file=4000)
    assert two.finish() == [2, 2], two.logs()
    assert "host 0: cannot save step 2" in two.logs()[1][-1]


NOTING_STEPS = """
import pathlib, sys
from sentspace_jax.cli.main import main
from sentspace_jax.training import update
rate = update.learning_rate
update.learning_rate = lambda *given: pathlib.Path(f"step-{given[1]}").touch() or rate(*given)
sys.exit(main(COMMAND.split()[1:] + [flag.replace("_", "-") for flag in sys.argv[1:]]))
"""


@pytest.mark.parametrize(
    ("number", "indices"),
    [
        (signal.SIGTERM, [1]),
        pytest.param(signal.SIGTERM, [0, 1], marks=slow),
        pytest.param(signal.SIGINT, [0], marks=slow),
    ],
)
def test_a_signal_saves_training_and_ends_both(two, number, indices):
    two.start_program(NOTING_STEPS.replace("COMMAND", repr(TRAIN)))
    two.wait_for("step-3")
    two.signal(number, indices)
    assert two.finish() == [128 + number] * 2, two.logs()
    (step,) = Checkpoints(two.folder / "trained/training/checkpoints").steps()
    ending = [f"saved step {step:,}", "sentspace: interrupted; the same command resumes"]
    assert [log[-2:] for log in two.logs()] == [ending] * 2
    if len(indices) == 2:
        two.start(f"{TRAIN} --stop-at {step + 2}")
        assert two.finish() == [0, 0]
        assert any(f"resuming at step {step:,}" in line for line in two.logs()[0])
        two.start(f"{TRAIN} --stop-at {step + 2} --output whole")
        assert two.finish() == [0, 0]
        resumed, whole = (ss.load(two.folder / name).model for name in ("trained", "whole"))
        assert resumed.fingerprint == whole.fingerprint


@slow
@pytest.mark.parametrize(
    ("command", "begun", "indices"),
    [
        (ENCODE, "v.npz.partial-1", [0]),
        (ENCODE, "v.npz.partial-1", [0, 1]),
        (SWEEP, "sweep/chunks", [1]),
    ],
)
def test_sigterm_ends_fitting_on_both(two, command, begun, indices):
    (two.folder / "corpus.txt").write_text("\n".join(f"{text} {text}" for text in CORPUS * 9))
    two.start(command)
    two.wait_for(begun)
    two.signal(signal.SIGTERM, indices)
    assert two.finish() == [143, 143], two.logs()
    assert all("sentspace: interrupted" in log[-1] for log in two.logs()), two.logs()


OWN_INITIALIZE = """
import sys, jax, numpy as np, sentspace_jax as ss
from sentspace_jax.jobs import hosts
address, count, index = (flag.split("=")[1] for flag in sys.argv[1:])
jax.distributed.initialize(
    address, 2, int(index), cluster_detection_method="deactivate", coordinator_bind_address=address
)
for failing in "01":
    try:
        ss.train("missing" if index == failing else "corpus.txt", "trained")
    except Exception as error:
        print(type(error).__name__, error)
with hosts.together():
    rows = np.full(3, int(index) + 1, np.int32)
    hosts.wait_for_all()
    hosts.exchange_shares(rows)
print(rows, flush=True)
"""


def test_in_a_program_the_other_host_raises_too_and_both_can_go_on(two):
    two.start_program(OWN_INITIALIZE, devices=(1, 2))
    assert two.finish() == [0, 0], two.logs()
    first, second = (log[-3:] for log in two.logs())
    assert second[0].startswith("HostError host 0: ") and "missing" in second[0]
    assert first[1].startswith("HostError host 1: ") and "missing" in first[1]
    assert first[2] == second[2] == "[1 2 1]"


@slow
def test_hosts_find_a_finished_job_done(two):
    for said in ("recovered", "already holds"):
        two.start(f"{ENCODE} --steps 1 --max-tokens 20")
        assert two.finish() == [0, 0] and said in str(two.logs()[0]), two.logs()
