import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from sentspace_jax.process.threads import ThreadPool, result_of


@pytest.mark.parametrize(("owner", "name"), [(ThreadPoolExecutor, "submit"), (Future, "result")])
def test_ctrl_c_waits_until_the_pools_locks_are_free(owner, name, monkeypatch, interruptible):
    original, ended = getattr(owner, name), []

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        ended.append(original(*arguments))
        return ended[-1]

    monkeypatch.setattr(owner, name, interrupted)
    with pytest.raises(KeyboardInterrupt), ThreadPool(1) as pool:
        result_of(pool.submit(int))
    assert len(ended) == 1


def test_an_error_cancels_the_calls_that_have_not_begun():
    release = threading.Event()
    with pytest.raises(ZeroDivisionError), ThreadPool(1) as pool:
        pool.submit(release.wait, 30)
        waiting = pool.submit(int)
        waiting.add_done_callback(lambda _: release.set())
        raise ZeroDivisionError
    assert waiting.cancelled()


def test_a_block_that_ends_well_waits_for_every_call():
    with ThreadPool(1) as pool:
        calls = [pool.submit(abs, -number) for number in range(100)]
    assert [call.result(timeout=0) for call in calls] == list(range(100))
