import signal
import subprocess
import sys
import time

import pytest

from sentspace_jax.cli.process import run_reporting_errors
from sentspace_jax.process import signals


def terminate():
    assert callable(signal.getsignal(signal.SIGTERM))  # or it would end the tests
    signal.raise_signal(signal.SIGTERM)


def test_a_second_sigterm_lets_cleaning_up_finish_and_no_handler_stays(capsys):
    def run():
        try:
            terminate()
        finally:
            terminate()
            print("cleaned up")

    assert run_reporting_errors(run) == 143
    assert capsys.readouterr() == ("cleaned up\n", "sentspace: interrupted\n")
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_a_signal_that_lands_in_a_finalizer_is_not_lost():
    class Finalized:
        def __del__(self):
            terminate()

    def run():
        Finalized()
        for _ in range(3000):
            time.sleep(0.01)
        return 0

    assert run_reporting_errors(run) == 143


def test_a_callers_own_handler_is_left_alone():
    heard = []
    before = signal.signal(signal.SIGTERM, lambda number, _: heard.append(number))
    try:
        with signals.terminating_like_ctrl_c(), signals.deferred(fatal_too=True):
            terminate()
    finally:
        signal.signal(signal.SIGTERM, before)
    assert heard == [signal.SIGTERM]


def test_a_second_ctrl_c_does_not_wait(interruptible):
    reached = []
    with pytest.raises(KeyboardInterrupt), signals.deferred(fatal_too=True):
        for count in (1, 2):
            signal.raise_signal(signal.SIGINT)
            reached.append(count)
    assert reached == [1]


LIBRARY = """
import signal
import sentspace_jax.cli.main
from sentspace_jax.process import signals
assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
with signals.deferred(fatal_too=True):
    signal.raise_signal(signal.SIGTERM)
    print("saved", flush=True)
"""


def test_importing_installs_no_handler_and_a_program_still_dies_of_sigterm_after_saving():
    done = subprocess.run([sys.executable, "-c", LIBRARY], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "saved\n"), done.stderr
