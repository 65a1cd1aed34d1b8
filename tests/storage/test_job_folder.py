import json
from pathlib import Path

import filelock
import pytest

import sentspace_jax as ss
from sentspace_jax.storage.job_folder import LOCK, JobFolder


@pytest.mark.parametrize("section", [None, "grid"])
def test_a_folder_knows_the_job_that_was_recorded(tmp_path, section):
    folder = JobFolder(tmp_path, section=section)
    assert folder.identity() is None
    folder.record({"seed": 0, "beam": 1})
    assert folder.identity() == {"seed": 0, "beam": 1}


def test_a_part_is_computed_once_and_again_if_damaged(tmp_path, caplog):
    folder, values = JobFolder(tmp_path), iter([{"x": 1}, {"x": 2}])
    assert [folder.part("a.json", values.__next__) for _ in range(2)] == [{"x": 1}] * 2
    (tmp_path / "a.json").write_text('{"format_ver')
    assert folder.part("a.json", values.__next__) == folder.saved("a.json") == {"x": 2}
    assert "a.json is not valid JSON" in caplog.text


def test_a_later_releases_part_is_refused_and_kept(tmp_path):
    (tmp_path / "a.json").write_text('{"format_version": 2}')
    with pytest.raises(ss.InputError, match="upgrade"):
        JobFolder(tmp_path).part("a.json", dict)
    assert json.loads((tmp_path / "a.json").read_text()) == {"format_version": 2}


def test_the_lock_keeps_a_second_run_out_and_clears_only_what_a_kill_left(tmp_path):
    left, own = tmp_path / ".a.json.0f.sentspace-tmp", tmp_path / ".notes"
    left.touch()
    own.touch()
    with JobFolder(tmp_path).locked():
        assert own.exists() and not left.exists()
        with pytest.raises(ss.InputError, match="another run"), JobFolder(tmp_path).locked():
            pass


def test_a_folder_goes_with_its_lock_only_if_it_was_emptied(tmp_path, open_files_stay):
    folder = JobFolder(tmp_path / "job")
    with folder.locked(remove_if_emptied=True):
        folder.record({})
    with folder.locked(remove_if_emptied=True):
        (folder.path / folder.record_name).unlink()
    assert not list(tmp_path.iterdir())


def test_a_run_that_begins_as_another_ends_keeps_its_lock(tmp_path, monkeypatch):
    folder, release = JobFolder(tmp_path / "job"), filelock.FileLock.release
    second = filelock.FileLock(folder.path / LOCK, timeout=0)

    def release_to_second(lock, **options):
        monkeypatch.undo()
        release(lock, **options)
        second.acquire()

    with folder.locked(remove_if_emptied=True):
        monkeypatch.setattr(filelock.FileLock, "release", release_to_second)
    with pytest.raises(ss.InputError, match="another run"), folder.locked():
        pass
    second.release()


def test_the_lock_of_a_file_that_was_just_removed_does_not_count(tmp_path, monkeypatch):
    acquire = filelock.FileLock.acquire

    def acquire_too_late(lock):
        acquire(lock)
        (tmp_path / LOCK).unlink()

    monkeypatch.setattr(filelock.FileLock, "acquire", acquire_too_late)
    with pytest.raises(ss.InputError, match="another run"), JobFolder(tmp_path).locked():
        pass


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [(Path, "mkdir", FileExistsError), (filelock.FileLock, "acquire", FileNotFoundError)],
)
def test_a_folder_that_is_removed_as_a_run_begins_is_made_again(
    tmp_path, monkeypatch, owner, name, error
):
    def too_late(*_, **__):
        monkeypatch.undo()
        folder.path.rmdir()
        raise error

    folder = JobFolder(tmp_path / "job")
    folder.path.mkdir()
    monkeypatch.setattr(owner, name, too_late)
    with folder.locked():
        assert (folder.path / LOCK).exists()
    with pytest.raises(ss.InputError, match="File exists"), JobFolder(Path(__file__)).locked():
        pass
