"""Commands and launchers in processes of their own, which share the seconds of importing."""

import math
import multiprocessing
import os
import resource
import runpy
import signal
import sys
from pathlib import Path

import jax

from sentspace_jax.cli import heartbeat

ROOT = Path(__file__).parent.parent

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    [f"sentspace_jax.{name}" for name in ("cli.main", "seq2seq", "corpus.pipeline")]
    + [f"sentspace_jax.analysis.{name}" for name in ("sweep", "recoverability")]
)


def start(arguments, *, cwd, log, largest_file=None, closed=(), variables=()):
    """Runs `sentspace ...` or `PATH.py ...`, with both of its streams in `log`.

    Each descriptor in `closed` is instead a pipe that nobody reads.
    """
    given = list(map(str, arguments)), cwd, log, largest_file, closed, os.environ | dict(variables)
    process = _context.Process(target=_run, args=given)
    process.start()
    return process


def finish(process, patience=900):
    """Its exit status."""
    process.join(patience)
    process.kill()
    return process.exitcode


def _run(arguments, cwd, log, largest_file, closed, environment):
    os.environ.update(environment)
    os.chdir(cwd)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reading, writing = os.pipe()
    os.close(reading)
    with Path(log).open("wb") as file:
        for descriptor in (1, 2):
            os.dup2(writing if descriptor in closed else file.fileno(), descriptor)
    sys.stdout, sys.stderr = (os.fdopen(number, "w", closefd=False) for number in (1, 2))
    if largest_file:
        resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))
    sys.argv, heartbeat.PATIENCE = arguments, math.inf
    try:
        if arguments[0] == "sentspace":
            runpy.run_module("sentspace_jax", run_name="__main__")
        sys.path.insert(0, str(ROOT / "experiments"))
        runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
    finally:
        jax.distributed.shutdown()  # JAX leaves it to `atexit`, which a forked process skips
