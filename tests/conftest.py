import gc
import math
import os
import signal
from pathlib import Path

import filelock
import jax
import pytest
from hypothesis import settings

import sentspace_jax as ss
from sentspace_jax.cli import heartbeat
from sentspace_jax.models.folder import save_model
from tests.helpers import CORPUS, pretrained_folder, random_lstm, small_tokenizer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
heartbeat.PATIENCE = math.inf  # or what a command prints would depend on the machine's speed


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory):
    """Shared by the workers and their subprocesses, and apart from the user's own."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")
    os.environ["XDG_STATE_HOME"] = str(shared / "state")
    ss.enable_compilation_cache()


@pytest.fixture(scope="module", autouse=True)
def room_for_compiled_programs():
    """Each compiled program maps pages of its own, and XLA aborts at Linux's 65,530 mappings."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def bundled():
    return ss.load()


@pytest.fixture(scope="session")
def tiny_folders(tmp_path_factory):
    """Two untrained models of one shape, with 2 x 32 units and one tokenizer."""
    tokenizer = small_tokenizer()
    folders = [tmp_path_factory.mktemp(name) for name in ("first", "second")]
    for seed, folder in enumerate(folders):
        save_model(folder, random_lstm(seed, vocab_size=tokenizer.vocab_size, units=32), tokenizer)
    return folders


@pytest.fixture(scope="session")
def tiny(tiny_folders):
    return ss.load(tiny_folders[0])


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """The folder of a random transformer with 3 blocks of width 32."""
    return pretrained_folder("llama-tied", tmp_path_factory.mktemp("transformer"))


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text("\n".join(CORPUS) + "\n")
    return path


@pytest.fixture(params=["nfs", "windows"])
def open_files_stay(request, monkeypatch):
    """Removing a held lock's file renames it until it is released, or is refused."""
    acquire, release, unlink = filelock.FileLock.acquire, filelock.FileLock.release, os.unlink
    held = {}

    def acquiring(lock):
        acquire(lock)
        held[lock] = Path(lock.lock_file)

    def releasing(lock, **options):
        release(lock, **options)
        if lock in held:
            held.pop(lock).with_name(".nfs0001").unlink(missing_ok=True)

    def unlinking(path, **options):
        if Path(path).name not in {one.name for one in held.values()}:
            unlink(path, **options)
        elif request.param == "nfs":
            [own] = held.values()
            own.rename(own.with_name(".nfs0001"))
        else:
            raise PermissionError(13, "The file is being used", os.fspath(path))

    monkeypatch.setattr(filelock.FileLock, "acquire", acquiring)
    monkeypatch.setattr(filelock.FileLock, "release", releasing)
    monkeypatch.setattr(os, "unlink", unlinking)


@pytest.fixture
def interruptible():
    """A test run in the background ignores SIGINT, and its subprocesses would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
