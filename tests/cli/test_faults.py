"""Every long job under every fault: finished work stays, once, and an older output stays whole."""

import os
import random
import shutil
import signal
import time

import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.sweep import read_rows
from sentspace_jax.training.checkpoints import Checkpoints
from tests import forking
from tests.helpers import CORPUS


class Encode:
    output, record_size = "v.npz", 4 * 128 + 48
    command = "sentspace encode in.txt --model=model --steps=12 --max-tokens=30 --batch-size=4"
    command += " --overwrite"
    older = "--steps=0"
    full_disks = 9 * record_size + 100, 33_000  # in the journal, and later in the vector file

    def finished_work(self, folder):
        path = folder / "v.npz.partial/rows.bin"
        content = path.read_bytes() if path.exists() else b""
        starts = range(0, len(content) - self.record_size + 1, self.record_size)
        records = [content[start : start + self.record_size] for start in starts]
        assert len({record[:8] for record in records}) == len(records)
        return {record[8:520] for record in records}

    def keeps(self, folder, work):
        saved = {z.tobytes() for z in ss.Vectors.load(folder / self.output).z}
        return work <= self.finished_work(folder) or work <= saved

    def result(self, folder):
        vectors = ss.Vectors.load(folder / self.output)
        return vectors.fitting, vectors.text_checksum.tolist(), bool(vectors.evaluations.all())


class Train:
    output = "trained"
    command = "sentspace train in.txt --units 16 --vocab-size 340 --byte-noise 0 --steps 48"
    command += " --eval-every 4 --batch-size 64"
    older = "--stop-at 1"
    full_disks = (4000,)

    def finished_work(self, folder):
        return set(Checkpoints(folder / "trained/training/checkpoints").steps()[:1])

    def keeps(self, folder, work):
        return max(self.finished_work(folder)) >= max(work)

    def result(self, folder):
        return ss.load(folder / self.output).model.fingerprint


class Sweep:
    output = "sweep"
    command = "experiments/paper/sweep.py --datasets=in.txt --models=model --recipes=fast:steps=12"
    command += " --beams=1 --count=40 --chunk_size=2 --max_tokens=30 --overwrite"
    older = "--count=2 --seed=1"
    full_disks = 2000, 8000  # in a chunk, and later in the rows

    def finished_work(self, folder):
        return {(path.name, path.stat().st_mtime_ns) for path in folder.glob("sweep/chunks/[!.]*")}

    def keeps(self, folder, work):
        return work <= self.finished_work(folder)

    def result(self, folder):
        return read_rows(folder / self.output)


class Site:
    """A folder in which a job's older output lies, and what an unbroken run makes of it."""

    def __init__(self, job, parent, model):
        self.job, self.folder, self._log = job, parent / "folder", parent / "log"
        self._before = parent / "before"
        shutil.copytree(model, self.folder / "model")
        (self.folder / "in.txt").write_text("\n".join(CORPUS[:56]))
        assert self.run(*job.older.split()) == 0, self.log
        self.older = job.result(self.folder)
        shutil.copytree(self.folder, self._before)
        began = time.monotonic()
        process = self.start_working()
        working = time.monotonic()
        assert forking.finish(process) == 0, self.log
        self.starting_time, self.working_time = working - began, time.monotonic() - working
        self.unbroken = job.result(self.folder)
        assert self.unbroken != self.older

    @property
    def log(self):
        return self._log.read_text()

    def reset(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self._before, self.folder)

    def start(self, *flags, log=None, **options):
        own = [*self.job.command.split(), f"--output={self.job.output}"]
        replaced = tuple(flag.partition("=")[0] + "=" for flag in flags)
        arguments = [*(word for word in own if not word.startswith(replaced)), *flags]
        return forking.start(arguments, cwd=self.folder, log=log or self._log, **options)

    def start_working(self):
        """Returns once the run has saved something new."""
        before, process = self.job.finished_work(self.folder), self.start()
        while process.is_alive() and self._saved() <= before:
            time.sleep(0.002)
        return process

    def run(self, *flags, **options):
        return forking.finish(self.start(*flags, **options))

    def check_after_fault(self, work):
        """Returns the finished work, which includes `work`."""
        assert self.job.result(self.folder) in (self.older, self.unbroken)
        assert self.job.keeps(self.folder, work)
        return self.job.finished_work(self.folder)

    def check_completed(self, work):
        assert self.job.result(self.folder) == self.unbroken
        assert self.job.keeps(self.folder, work)
        assert not [*self.folder.glob("*.partial"), *self.folder.rglob("*tmp*")]

    def _saved(self):
        try:
            return self.job.finished_work(self.folder)
        except FileNotFoundError:  # it has just finished
            return set()


@pytest.fixture(scope="module", params=[Encode, Train, Sweep])
def prepared_site(request, tmp_path_factory, tiny_folders):
    return Site(request.param(), tmp_path_factory.mktemp("faults"), tiny_folders[0])


@pytest.fixture
def site(prepared_site):
    prepared_site.reset()
    return prepared_site


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_kills_at_random_moments(site, kills):
    draw, work = random.Random(kills), site.job.finished_work(site.folder)
    while kills:
        # Most of so small a job is its start, so most kills wait for the work.
        early = draw.random() < 0.2
        process = site.start() if early else site.start_working()
        process.join(draw.random() * (site.starting_time if early else site.working_time / 2))
        process.kill()
        status = forking.finish(process)
        assert status in (0, -signal.SIGKILL), site.log
        kills -= status != 0
        work = site.check_after_fault(work)
        if site.job.result(site.folder) == site.unbroken:
            site.reset()
            work = site.job.finished_work(site.folder)
    assert site.run() == 0, site.log
    site.check_completed(work)


@pytest.mark.slow
def test_a_second_run_is_refused_and_ctrl_c_and_closed_pipes_lose_nothing(site, tmp_path):
    first = site.start_working()
    os.kill(first.pid, signal.SIGSTOP)
    try:
        assert site.run(log=tmp_path / "second") == 2
        assert "another run is using" in (tmp_path / "second").read_text()
        work = site.job.finished_work(site.folder)
        os.kill(first.pid, signal.SIGINT)
    finally:
        os.kill(first.pid, signal.SIGCONT)
    assert forking.finish(first) == 130 and "Traceback" not in site.log
    work = site.check_after_fault(work)
    assert site.run(closed=(1, 2)) == (0 if isinstance(site.job, Encode) else 141)
    site.check_completed(work)


@pytest.mark.slow
def test_sigterm_is_taken_as_ctrl_c_is(site):
    process = site.start_working()
    process.terminate()
    assert forking.finish(process) == 143 and "Traceback" not in site.log
    assert "sentspace: interrupted" in site.log
    if isinstance(site.job, Train):
        assert f"saved step {max(site.job.finished_work(site.folder))}\n" in site.log
    site.check_after_fault(site.job.finished_work(site.folder))


def test_a_full_disk_is_named_and_the_run_resumes(site):
    work = site.job.finished_work(site.folder)
    for size in site.job.full_disks:
        assert site.run(largest_file=size) == 2, site.log
        assert site.job.output in site.log.splitlines()[-1] and "Traceback" not in site.log
        assert site.job.result(site.folder) == site.older
        work = site.check_after_fault(work)
    assert site.run() == 0, site.log
    site.check_completed(work)


@pytest.mark.parametrize("output", ["in.txt/output", "/proc/output"])
def test_an_unwritable_output_is_noticed_first(site, output):
    assert site.run(f"--output={output}") == 2
    assert site.log.count("\n") == 1 and f"{output}" in site.log and "cannot write" in site.log
