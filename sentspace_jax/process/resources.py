"""Finds the cores and memory that this process may use, within any container or batch job."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_SELF = Path("/proc/self")
# For cgroup v2 and v1: the files of the limit and of the usage, and the prefix in memory.stat.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def usable_cores() -> int:
    """Returns the number of cores that this process may use, within any CPU quota (rounded up)."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    bounds = [cores or 1]
    for group in _groups("cpu"):
        match _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota.isdecimal():  # "max" and "-1" mean no quota
                bounds.append(math.ceil(int(quota) / int(period)))
    return min(bounds)


def memory_limit() -> int:
    """Returns the most bytes of memory that this process may have, whatever is in use now."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_bounds())])


def available_memory() -> int:
    """Returns the bytes of memory that this process could still allocate now."""
    free = (max(0, limit - used) for limit, used in _memory_bounds())
    return min([psutil.virtual_memory().available, *free])


def _memory_bounds() -> Iterator[tuple[int, int]]:
    """Yields the limit and the usage, in bytes, of each cgroup that limits this process's memory.

    Cached files do not count as usage, because the kernel drops them when memory is needed.
    """
    for group in _groups("memory"):
        words = _words(group, "memory.stat")
        stat = dict(zip(words[::2], words[1::2], strict=False))
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            match _words(group, limit_file):
                case [limit] if limit.isdecimal():
                    used = sum(map(int, _words(group, usage_file)))
                    for kind in ("active_file", "inactive_file"):
                        used -= int(stat.get(prefix + kind, 0))
                    yield int(limit), max(0, used)


def _groups(controller: str) -> Iterator[Path]:
    """Yields the folders of this process's cgroup and its ancestors, each of which may set a limit.

    Args:
        controller: The resource, "cpu" or "memory".
    """
    # joblib.cpu_count reads only the topmost cgroup, and so misses the limits of Slurm and systemd.
    own = {}
    for line in _text(_SELF / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in _text(_SELF / "mountinfo").splitlines():
        _, _, _, root, mount, *_, kind, _, options = line.split(" ")
        if kind in own and (kind == "cgroup2" or controller in options.split(",")):
            # A container mounts only its own part of the tree.
            below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
            yield from (mount / part for part in (below, *below.parents))


def _words(folder: Path, *names: str) -> list[str]:
    """Returns the words of the named files in turn. A file that cannot be read has none."""
    return [word for name in names for word in _text(folder / name).split()]


def _text(path: Path) -> str:
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
