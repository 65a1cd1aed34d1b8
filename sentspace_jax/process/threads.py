"""A thread pool that Ctrl-C and SIGTERM cannot deadlock.

An interrupt inside `threading.Condition` can leave the condition's lock held. A worker then waits
for that lock for ever, and the pool waits for the worker. So signals are held back while the main
thread submits a call or waits for a result.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from sentspace_jax.process import signals

_Result = TypeVar("_Result")


class ThreadPool(ThreadPoolExecutor):
    """A `ThreadPoolExecutor` whose results should be awaited with `result_of`.

    If its `with` block raises an exception, the calls that have not yet begun are cancelled.
    """

    def submit(self, call: Callable[..., _Result], /, *args: Any, **named: Any) -> Future[_Result]:
        """Schedules a call. A signal that arrives meanwhile takes effect afterwards."""
        with signals.deferred(fatal_too=False):
            return super().submit(call, *args, **named)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is not None)


def result_of(call: Future[_Result]) -> _Result:
    """Waits for a call's result, and holds back signals until then.

    No time is lost, because the pool would wait for a running call before it shut down.
    """
    with signals.deferred(fatal_too=False):
        return call.result()
