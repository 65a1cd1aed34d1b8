"""Hosts that are late, fail or are stopped, as real processes on the loopback address."""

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
SWEEP = "sentspace sweep corpus.txt --dims 256 --output sweep"

# Every host runs this first. It shortens the waits that follow a failure.
PRELUDE = """
import functools, pathlib, signal, sys, time
import jax, numpy as np
import sentspace_jax as ss
from sentspace_jax.cli import process
from sentspace_jax.cli.main import main
from sentspace_jax.jobs import hosts
process._SECONDS_TO_LEAVE = {seconds_to_leave}
jax.distributed.initialize = functools.partial(
    jax.distributed.initialize, heartbeat_timeout_seconds=20, cluster_detection_method="deactivate"
)
address, _, index = (flag.split("=")[1] for flag in sys.argv[-3:])
index = int(index)
"""
COMMAND = "sys.exit(main(sys.argv[2:]))"


def last_of_each_flag(command):
    """The command's words, without the flags that a later one replaces."""
    start, *flags = command.split(" --")
    by_name = {re.split("[ =]", flag)[0]: flag for flag in flags}
    return " --".join([start, *by_name.values()]).split()


class Hosts:
    """Two processes in one folder."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, command, own=("", ""), before="", **options):
        """Runs a `sentspace` command, with each host's `own` flags, after the code `before`."""
        arguments = [last_of_each_flag(f"{command} {flags}".strip()) for flags in own]
        self.start_program(f"{before}\n{COMMAND}", arguments, **options)

    def start_program(
        self, text, arguments=((), ()), devices=(1, 1), seconds_to_leave=60, **options
    ):
        program = self.folder / "program.py"
        program.write_text(PRELUDE.format(seconds_to_leave=seconds_to_leave) + text)
        address = f"127.0.0.1:{free_port()}"
        self.processes = []
        for index in range(2):
            place = f"--coordinator={address}", "--host-count=2", f"--host-index={index}"
            flags = os.environ.get("XLA_FLAGS", "")
            flags += f" --xla_force_host_platform_device_count={devices[index]}"
            self.processes.append(
                forking.start(
                    [program, *arguments[index], *place],
                    cwd=self.folder,
                    log=self.folder / f"log-{index}",
                    variables={"JAX_PLATFORMS": "cpu", "XLA_FLAGS": flags.strip()},
                    **options,
                )
            )

    def wait_for(self, pattern):
        while not any(self.folder.glob(pattern)):
            assert all(process.is_alive() for process in self.processes), self.logs()
            time.sleep(0.01)

    def signal(self, number, indices):
        for index in indices:
            os.kill(self.processes[index].pid, number)

    def finish(self):
        """Returns the exit statuses. A host that hangs is killed, and fails the test."""
        for process in self.processes:
            process.join(200)
            assert not process.is_alive(), self.logs()
        return [process.exitcode for process in self.processes]

    def logs(self):
        """Returns each host's lines, without progress bars and Gloo's greeting."""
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
        ("sentspace recover corpus.txt", "--model=./missing", 0),
        pytest.param(ENCODE, "--output=missing/v.npz", 1, marks=slow),
        pytest.param(TRAIN, "--dev=missing", 1, marks=slow),
    ],
)
def test_a_host_that_fails_says_why_and_jax_ends_the_other(two, command, flag, failing):
    own = [flag if index == failing else "" for index in range(2)]
    two.start(command, own, seconds_to_leave=0)
    statuses = two.finish()
    assert statuses[failing] == 2 and statuses[1 - failing] != 0, two.logs()
    (line,) = two.logs()[failing]
    assert line.startswith("sentspace: error: ") and "missing" in line
    assert not (two.folder / "v.npz").exists()


def test_hosts_that_fail_together_each_say_why(two):
    two.start(f"{ENCODE} --model ./missing")
    assert two.finish() == [2, 2], two.logs()
    assert all("missing" in line for (line,) in two.logs())


FAILING_LAST = """
import types
flags = types.SimpleNamespace(coordinator=address, host_count=2, host_index=index)
with process.among_hosts(flags):
    if index == 0:
        raise KeyError("bug")
"""


def test_no_host_succeeds_if_another_fails_after_their_last_exchange(two):
    two.start_program(FAILING_LAST, seconds_to_leave=0.2)
    first, second = two.finish()
    assert first == 1 and second != 0, two.logs()
    assert two.logs()[0][0].startswith("Traceback") and "KeyError: 'bug'" in two.logs()[0]


FAILING_TO_WRITE = """
def refuse(*_, **__):
    raise OSError("the disk is full")
ss.Vectors.write = refuse
"""


@slow
def test_both_hosts_work_survives_a_failure_to_write_the_result(two):
    command = f"{ENCODE} --steps 1 --max-tokens 60"
    two.start(command, before=FAILING_TO_WRITE, seconds_to_leave=0)
    assert 0 not in two.finish(), two.logs()
    two.start(command)
    assert two.finish() == [0, 0], two.logs()
    for log in two.logs():
        assert re.search(r"resuming: (\d+) of \1 are done", "\n".join(log)), log
    assert len(ss.Vectors.load(two.folder / "v.npz")) == len(CORPUS)


WAITING_AFTER_A_FAILURE = """
hosts.join(address, 2, index)
try:
    with pathlib.Path("corpus.txt").open() as lines:
        ss.load().encode([line.strip() for line in lines][:4], output="v.npz", steps=1)
except RuntimeError as error:
    print(error, flush=True)
except (OSError, ss.InputError):
    try:
        hosts.wait_for_all()
    except RuntimeError as error:
        print(error, flush=True)
"""


def test_a_programs_own_barrier_does_not_pass_for_a_written_result(two):
    two.start_program(FAILING_TO_WRITE + WAITING_AFTER_A_FAILURE)
    assert two.finish() == [0, 0], two.logs()
    assert not (two.folder / "v.npz").exists()
    assert len(list(two.folder.glob("v.npz.partial*"))) == 2
    assert all("the hosts are out of step" in log[-1] for log in two.logs())


@slow
def test_a_checkpoint_that_cannot_be_saved_ends_both(two):
    two.start(f"{TRAIN} --eval-every 2 --stop-at 1")
    assert two.finish() == [0, 0], two.logs()
    two.start(f"{TRAIN} --eval-every 2", largest_file=4000, seconds_to_leave=0)
    first, second = two.finish()
    assert first == 2 and second != 0, two.logs()
    assert "cannot save step 2" in two.logs()[0][-1]
    assert Checkpoints(two.folder / "trained/training/checkpoints").steps() == [1]


NOTING_STEPS = """
from sentspace_jax.training import update
rate = update.learning_rate
update.learning_rate = lambda *given: pathlib.Path(f"step-{given[1]}").touch() or rate(*given)
"""


@slow
def test_a_host_that_is_killed_during_training_ends_the_other_with_one_line(two):
    two.start(TRAIN, before=NOTING_STEPS, seconds_to_leave=0)
    two.wait_for("step-3")
    two.signal(signal.SIGKILL, [1])
    assert two.finish() == [1, -signal.SIGKILL], two.logs()
    assert two.logs()[0][-1].startswith("sentspace: error: lost contact with another host")


@pytest.mark.parametrize(
    ("number", "indices"),
    [
        (signal.SIGTERM, [1]),
        pytest.param(signal.SIGTERM, [0, 1], marks=slow),
        pytest.param(signal.SIGINT, [0], marks=slow),
    ],
)
def test_a_signal_saves_training_and_ends_both(two, number, indices):
    two.start(TRAIN, before=NOTING_STEPS)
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
        (SWEEP, "sweep/chunks", [0, 1]),
    ],
)
def test_sigterm_ends_fitting_on_both(two, command, begun, indices):
    (two.folder / "corpus.txt").write_text("\n".join(f"{text} {text}" for text in CORPUS * 9))
    two.start(command, seconds_to_leave=60 if len(indices) == 2 else 0)
    two.wait_for(begun)
    two.signal(signal.SIGTERM, indices)
    statuses = two.finish()
    assert 0 not in statuses, two.logs()
    for index in indices:
        assert statuses[index] == 143 and "sentspace: interrupted" in two.logs()[index][-1]


WAITING = """
hosts.join(address, 2, index)
hosts.wait_for_all()
if index == 0:
    try:
        pathlib.Path("waiting").touch()
        hosts.wait_for_all()
    except KeyboardInterrupt:
        pathlib.Path("interrupted").touch()
time.sleep(200)
"""


@slow
def test_ctrl_c_reaches_a_host_that_waits_for_another(two):
    two.start_program(WAITING)
    two.wait_for("waiting")
    time.sleep(1)
    two.signal(signal.SIGINT, [0])
    two.wait_for("interrupted")


EXCHANGING = """
jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
jax.devices()
time.sleep(DELAY * index)
hosts._BLOCK_BYTES = 16
rows = np.zeros((7, 2), np.float32)
rows[hosts.own_share()] = np.arange(14).reshape(7, 2)[hosts.own_share()]
hosts.exchange_shares(rows)
print(rows.ravel().tolist())
print(hosts.from_first_host([b"more than one block of bytes", b"short"][index]))
try:
    hosts.check_same_on_all("numbers", index)
except ss.InputError as error:
    print(error)
try:
    hosts.wait_for_all() if index else hosts.check_same_on_all("numbers", None)
except RuntimeError as error:
    print(str(error).partition(":")[0], flush=True)
"""


# A collective operation would give up on a host that is 30 seconds late for the first exchange.
@pytest.mark.parametrize("delay", [0, pytest.param(40, marks=slow)])
def test_unequal_hosts_exchange_data_however_late_one_is(two, delay):
    two.start_program(EXCHANGING.replace("DELAY", str(delay)), devices=(1, 2))
    assert two.finish() == [0, 0], two.logs()
    expected = [
        str([float(number) for number in range(14)]),
        "b'more than one block of bytes'",
        "the hosts were given different numbers",
        "the hosts are out of step",
    ]
    assert [log[-4:] for log in two.logs()] == [expected] * 2


@slow
def test_hosts_find_a_finished_job_done(two):
    for said in ("recovered", "already holds"):
        two.start(f"{ENCODE} --steps 1 --max-tokens 20")
        assert two.finish() == [0, 0] and said in str(two.logs()[0]), two.logs()
