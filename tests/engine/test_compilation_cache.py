"""Where the cache lies, whom it trusts, and how it deals with damage and with its size."""

import os
import shutil
import warnings
import zlib

import jax
import numpy as np
import pytest
from hypothesis import given, strategies as st
from jax.experimental.compilation_cache import compilation_cache as jax_cache

import sentspace_jax as ss
from sentspace_jax.engine.cache import compilation as compilation_cache
from sentspace_jax.engine.cache.folder import CacheFolder

SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)
OTHER_USER = 12345
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Turns the cache on as a new process would, and returns its folder if it is used."""
    before = {name: jax.config.values[name] for name in SETTINGS}
    monkeypatch.setattr(compilation_cache, "_cache", None)

    def start(home=tmp_path, named=None, limit=-1):
        monkeypatch.setenv("XDG_CACHE_HOME", str(home))
        jax.config.update("jax_compilation_cache_dir", named and str(named))
        jax.config.update("jax_compilation_cache_max_size", limit)
        ss.enable_compilation_cache()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        cache = compilation_cache.active_cache()
        return cache and cache.path

    yield start
    for name, value in before.items():
        jax.config.update(name, value)
    jax_cache.reset_cache()


def run(factor=3):
    """Compiles a new function each time, which JAX cannot find in its memory."""
    with warnings.catch_warnings(action="error"):
        assert jax.jit(lambda x: factor * x + 1)(np.float32(2)).item() == 2 * factor + 1


def entry_name(number):
    return f"{number:064x}-program"


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def flip_a_bit(whole):
    return whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[: len(whole) // 2],
        lambda whole: b"",
        flip_a_bit,
        lambda whole: zlib.compress(b"no program" * 99),
    ],
    ids=["truncated", "empty", "flipped", "compressed garbage"],
)
def test_a_damaged_entry_is_replaced_quietly_and_then_kept(start, damage):
    folder = start()
    run()
    [entry] = folder.glob("jit__lambda*-cache")
    damaged = damage(entry.read_bytes())
    entry.write_bytes(damaged)
    start()
    run()
    assert entry.read_bytes() != damaged
    written = entry.stat().st_ctime_ns
    start()
    run()
    assert entry.stat().st_ctime_ns == written


def test_a_bit_that_flips_on_the_disk_makes_a_miss(tmp_path):
    cache, entry = CacheFolder(tmp_path, 1 << 20), tmp_path / entry_name(0)
    cache.write(entry.name, np.random.RandomState(0).bytes(200))
    sealed = entry.stat()
    entry.write_bytes(flip_a_bit(entry.read_bytes()))
    os.utime(entry, ns=(sealed.st_atime_ns, sealed.st_mtime_ns))
    assert cache.read(entry.name) is None


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("where", "mode"), [(".", 0o777), (".", 0o770), (".", 0o1777), ("..", 0o777), ("../..", 0o775)]
)
@pytest.mark.parametrize("is_linked", [False, True])
def test_a_folder_that_others_can_write_in_or_replace_is_not_used(
    start, tmp_path, caplog, is_named, where, mode, is_linked
):
    real = tmp_path / "a/b/sentspace_jax"
    real.mkdir(parents=True)
    exposed = (real / where).resolve()
    exposed.chmod(mode)
    folder = tmp_path / "sentspace_jax" if is_linked else real
    if is_linked:
        folder.symlink_to(real)
    assert (start(named=folder) if is_named else start(home=folder.parent)) is None
    assert f"other users can write in {exposed} " in caplog.text
    assert jax.config.jax_compilation_cache_dir is None and not any(real.iterdir())


def test_jax_leaves_an_open_folder_that_it_was_already_using(start, tmp_path):
    folder = start(named=tmp_path)
    run()
    tmp_path.chmod(0o777)
    assert start(named=f"file://{tmp_path}") is None
    run(factor=4)
    assert len(list(folder.iterdir())) == 1


@as_root
@pytest.mark.parametrize("given_away", ["home", "home/sentspace_jax", "link"])
def test_what_another_user_owns_is_not_used(start, tmp_path, caplog, given_away):
    (tmp_path / "home/sentspace_jax").mkdir(parents=True)
    (tmp_path / "link").symlink_to("home")
    os.lchown(tmp_path / given_away, OTHER_USER, -1)
    assert start(home=tmp_path / "link") is None
    assert f"another user owns {tmp_path / given_away}" in caplog.text


def test_a_private_folder_is_made_in_a_sticky_one_whatever_the_umask(start, tmp_path):
    tmp_path.chmod(0o1777)
    umask = os.umask(0)
    try:
        folder = start(home=tmp_path / "new")
        run()
    finally:
        os.umask(umask)
    modes = [path.stat().st_mode & 0o777 for path in (folder.parent, folder, *folder.iterdir())]
    assert modes == [0o700, 0o700, 0o600]


def link_elsewhere(entry):
    entry.symlink_to(entry.rename(entry.parent.parent / "elsewhere"))


@pytest.mark.parametrize(
    "expose",
    [
        lambda entry: entry.chmod(0o666),
        link_elsewhere,
        pytest.param(lambda entry: os.chown(entry, OTHER_USER, -1), marks=as_root),
    ],
    ids=["writable", "link", "owned"],
)
def test_an_entry_that_others_could_change_is_removed(start, expose):
    folder = start()
    run()
    [entry] = folder.iterdir()
    expose(entry)
    assert not any(start().iterdir())


def test_without_a_place_for_the_cache_nothing_is_said(start, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert start(home=tmp_path / "file") is None and not caplog.text


def test_an_earlier_releases_entries_go_and_other_files_stay(start, tmp_path):
    earlier = [entry_name(1), f"jit_f-{'a' * 64}-cache", f"{'b' * 24}.safetensors"]
    (tmp_path / "sentspace_jax").mkdir()
    for name in [*earlier, "notes.txt"]:
        (tmp_path / "sentspace_jax" / name).touch()
    named = shutil.copytree(tmp_path / "sentspace_jax", tmp_path / "named")
    assert names_in(start()) == {"notes.txt"}
    # In a folder that the user has named, JAX's entries may be those of other programs.
    assert start(named=named) == named / "sentspace"
    assert names_in(named) == {*earlier[1:], "notes.txt", "sentspace"}


def test_jaxs_entries_are_pruned_while_running_and_at_the_start(start):
    def size(folder):
        return sum(entry.stat().st_size for entry in folder.iterdir())

    folder = start()
    run()
    one = size(folder)
    start(limit=int(2.5 * one))
    for factor in range(4, 8):
        run(factor)
    assert one < size(folder) <= 2.5 * one
    assert len(names_in(start(limit=int(1.5 * one)))) == 1


def test_the_least_recently_used_entry_goes_first(tmp_path):
    cache, content = CacheFolder(tmp_path, 3800), np.random.RandomState(0).bytes(1000)
    for number in range(3):
        cache.write(entry_name(number), content)
    assert cache.read(entry_name(0)) == content
    cache.write(entry_name(3), content)
    assert names_in(tmp_path) == {entry_name(0), entry_name(2), entry_name(3)}


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 3000)), max_size=12))
def test_the_folder_stays_within_its_limit(tmp_path_factory, writes):
    folder = tmp_path_factory.mktemp("cache")
    cache = CacheFolder(folder, 2500)
    for number, size in writes:
        content = np.random.RandomState(size).bytes(size)
        cache.write(entry_name(number), content)
        assert sum(entry.stat().st_size for entry in folder.iterdir()) <= 2500
        assert size > 2000 or cache.read(entry_name(number)) == content
