"""Memory caps under a container's or a batch system's limit."""

from types import SimpleNamespace

import psutil
import pytest
from small_runs import simulate

import dflsim
from dflsim.core import machine

GB = 2**30
V2 = "30 23 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = "33 25 0:28 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A machine with 64 GB, half of it free. Gives a function that writes the kernel's files."""
    monkeypatch.setattr(machine, "ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GB, available=32 * GB))
    for name in ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)

    def write(groups, mounts, files):
        inside = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (inside | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".strip() + "\n")

    return write


def caps():
    return machine.total_memory() / GB, machine.free_memory() / GB


def test_without_a_limit_the_machines_memory_counts(system):
    assert caps() == (64, 32)
    files = {"memory.max": "max", "memory/memory.limit_in_bytes": 2**63 - 4096}
    system("4:memory:/\n0::/", V2.format("/") + V1.format("/"), files)
    assert caps() == (64, 32)


def test_a_limit_of_an_ancestor_binds_and_cached_files_are_free(system):
    files = {
        "job/step/memory.max": "max",
        "job/memory.max": 8 * GB,
        "job/memory.current": 5 * GB,
        "job/memory.stat": f"anon {2 * GB}\nactive_file {GB}\ninactive_file {2 * GB}",
        "other/memory.max": GB,
    }
    system("0::/job/step", V2.format("/"), files)
    assert caps() == (8, 6)


@pytest.mark.parametrize(("mounted", "folder"), [("/docker/abc", "memory"), ("/", "memory/docker/abc")])
def test_version_1_inside_and_outside_a_container(system, mounted, folder):
    files = {"limit_in_bytes": 4 * GB, "usage_in_bytes": 2 * GB, "stat": f"total_inactive_file {GB}"}
    named = {f"{folder}/memory.{name}": text for name, text in files.items()}
    system("5:cpu,cpuacct:/elsewhere\n4:memory:/docker/abc", V1.format(mounted), named)
    assert caps() == (4, 3)


@pytest.mark.parametrize(
    ("variables", "limit"),
    [({"MEM_PER_NODE": 8192}, 8), ({"MEM_PER_CPU": 2048, "CPUS_ON_NODE": 3}, 6), ({"MEM_PER_NODE": 0}, 64)],
)
def test_a_slurm_job_has_what_it_asked_for(system, monkeypatch, variables, limit):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    total, free = caps()
    assert total == limit
    assert free < limit


def test_a_run_that_fits_the_machine_but_not_its_container_is_refused(system):
    system("0::/", V2.format("/"), {"memory.max": 10**8})
    with pytest.raises(dflsim.InputError, match=r"has 0\.1 GB"):
        simulate({"duration": 1})
