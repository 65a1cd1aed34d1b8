"""A thread pool that Ctrl-C and SIGTERM cannot deadlock.

An interrupt inside `threading.Condition` can leave its lock held. A worker then waits for that
lock, and the pool for the worker, for ever. So signals wait while the main thread is in such code.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from sentspace_jax.process import signals

_Result = TypeVar("_Result")


class ThreadPool(ThreadPoolExecutor):
    """Wait for its calls with `result_of`. An error in its block cancels those not yet begun."""

    def submit(self, call: Callable[..., _Result], /, *args: Any, **named: Any) -> Future[_Result]:
        """Schedules a call, and only then acts on a signal."""
        with signals.deferred(fatal_too=False):
            return super().submit(call, *args, **named)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.shutdown(cancel_futures=kind is not None)


def result_of(call: Future[_Result]) -> _Result:
    """Acts on a signal once the call has ended, which its pool would wait for anyway."""
    with signals.deferred(fatal_too=False):
        return call.result()
