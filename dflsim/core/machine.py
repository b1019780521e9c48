"""How much memory this process may use, under the limits of a container or a Slurm job."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

ROOT = Path("/")

CGROUP_FILES = {
    "cgroup2": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
"""For each version: the limit, the usage, and the entries of memory.stat that count cached files."""


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _limits())])


def free_memory() -> int:
    return min([psutil.virtual_memory().available, *(max(0, limit - used) for limit, used in _limits())])


def _limits() -> Iterator[tuple[int, int]]:
    """Each limit on this process in bytes, and how much of it is in use."""
    for version, folder in _cgroup_folders():
        limit_file, usage_file, caches = CGROUP_FILES[version]
        if (limit := _text(folder / limit_file).strip()).isdigit():
            statistics = dict(line.split() for line in _text(folder / "memory.stat").splitlines())
            # The kernel gives cached files up before it kills a process.
            cached = sum(int(statistics.get(name, 0)) for name in caches)
            yield int(limit), max(0, int(_text(folder / usage_file) or 0) - cached)
    # Some sites enforce a job's limit by polling, with no cgroup. A limit of 0 means the whole node.
    per_cpu = _slurm("SLURM_MEM_PER_CPU") * _slurm("SLURM_CPUS_ON_NODE")
    if megabytes := _slurm("SLURM_MEM_PER_NODE") or per_cpu:
        yield megabytes * 2**20, psutil.Process().memory_info().rss


def _cgroup_folders() -> Iterator[tuple[str, Path]]:
    """This process's memory cgroups and their ancestors, whose limits bind it too."""
    groups = {}
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _text(ROOT / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        if (version := system.partition(" ")[0]) in groups:
            # A container may have only its own part of the hierarchy mounted.
            top, mount_point = mount.split()[3:5]
            group = groups[version]
            inner = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            for level in (inner, *inner.parents):
                yield version, ROOT / mount_point.lstrip("/") / level


def _text(path: Path) -> str:
    """Empty where the system has no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _slurm(variable: str) -> int:
    value = os.environ.get(variable, "")
    return int(value) if value.isdigit() else 0
