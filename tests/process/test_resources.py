import os
import types

import psutil
import pytest

from sentspace_jax.jax_utils import devices
from sentspace_jax.process import resources

GB = 10**9
V2 = "0::/job/step", "/ {}/v2 rw shared:9 - cgroup2 cgroup2 rw"
V1 = (
    "4:memory:/job/step\n3:cpuset:/other\n2:cpu,cpuacct:/job/step\n0::/",
    "/ {}/memory rw - cgroup cgroup rw,memory",
    "/ {}/cpu rw - cgroup cgroup rw,cpu,cpuacct",
    "/ {}/unified rw - cgroup2 cgroup2 rw",
)
DOCKER_V1 = V1[0], *(mount.replace("/ ", "/job/step ") for mount in V1[1:])


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """64 cores and 100 GB, 80 of them free, with the given cgroups."""
    memory = types.SimpleNamespace(total=100 * GB, available=80 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "_SELF", tmp_path)

    def build(layout, files):
        if layout:
            mounts = "".join(f"1 2 0:3 {mount.format(tmp_path)}\n" for mount in layout[1:])
            files = files | {"cgroup": layout[0], "mountinfo": mounts[:-1]}
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return build


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100_000}


@pytest.mark.parametrize(
    ("layout", "files", "cores"),
    [
        (None, {}, 64),
        (V2, {"v2/job/step/cpu.max": "max 100000", "v2/other/cpu.max": "1000 100000"}, 64),
        (V2, {"v2/cpu.max": "50000 100000"}, 1),
        (V2, {"v2/job/step/cpu.max": "800000 100000", "v2/job/cpu.max": "250000 100000"}, 3),
        (V2, {"v2/job/cpu.max": "9900000 100000"}, 64),
        (V1, v1_quota("cpu/job/step", -1) | v1_quota("cpu/job", 400_000), 4),
        (DOCKER_V1, v1_quota("cpu", 200_000), 2),
    ],
)
def test_cores_follow_the_tightest_quota(machine, layout, files, cores):
    machine(layout, files)
    assert resources.usable_cores() == cores


@pytest.mark.parametrize(
    ("layout", "files", "limit", "available"),
    [
        (None, {}, 100, 80),
        (V2, {"v2/job/step/memory.max": "max", "v2/job/step/memory.current": GB}, 100, 80),
        (V1, {"memory/job/step/memory.limit_in_bytes": 2**63 - 4096}, 100, 80),
        (
            V2,
            {
                "v2/job/step/memory.max": 8 * GB,
                "v2/job/step/memory.current": GB,
                "v2/job/memory.max": 10 * GB,
                "v2/job/memory.current": 9 * GB,
                "v2/job/memory.stat": f"anon 5\nactive_file {GB}\ninactive_file {2 * GB}",
            },
            8,
            4,
        ),
        (
            V1,
            {
                "memory/job/memory.limit_in_bytes": 6 * GB,
                "memory/job/memory.usage_in_bytes": 5 * GB,
                "memory/job/memory.stat": f"inactive_file 7\ntotal_inactive_file {2 * GB}",
            },
            6,
            3,
        ),
        (DOCKER_V1, {"memory/memory.limit_in_bytes": 2 * GB}, 2, 2),
    ],
)
def test_memory_follows_the_tightest_limit(machine, layout, files, limit, available):
    machine(layout, files)
    assert (resources.memory_limit(), resources.available_memory()) == (limit * GB, available * GB)


def test_a_model_gets_only_the_containers_memory(machine):
    machine(V1, {"memory/job/memory.limit_in_bytes": 2 * GB})
    cpu = types.SimpleNamespace(platform="cpu")
    assert (devices.free_memory([cpu]), devices.free_memory([cpu] * 2)) == (2 * GB, GB)


def test_this_machine_has_some_of_each():
    assert 1 <= resources.usable_cores() <= os.cpu_count()
    assert 0 < resources.available_memory() <= resources.memory_limit()
