import os
import sys

import pytest

from quickturn.runtime import machine as cores


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, None),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "400000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_tightest_container_limit_counts(tmp_path, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "0::/pod/app\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cpu_quota(tmp_path) == quota


def test_a_container_s_memory_limit_counts(tmp_path):
    machine = cores.usable_memory_bytes(tmp_path)
    (group := tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    (group / "memory.max").write_text("max\n")
    assert cores.usable_memory_bytes(tmp_path) == machine > 1e8
    (group / "memory.max").write_text("100000000\n")
    assert cores.usable_memory_bytes(tmp_path) == 1e8


def processor(root, monkeypatch, fast, slow, *, intel):
    """Describe a processor as Linux does. Only Intel's fast cores have two hyperthreads."""
    width = 2 if intel else 1
    cpus = range(width * fast + slow)
    files = {"cpu_atom/cpus": f"{width * fast}-{cpus[-1]}\n"} if intel and slow else {}
    for cpu in cpus:
        is_fast = cpu < width * fast
        siblings = f"{cpu % fast},{cpu % fast + fast}" if intel and is_fast else f"{cpu}"
        files[f"system/cpu/cpu{cpu}/topology/thread_siblings_list"] = siblings
        if not intel:
            files[f"system/cpu/cpu{cpu}/cpu_capacity"] = str(1024 - cpu if is_fast else 400)
    for name, text in files.items():
        (root / "sys/devices" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "sys/devices" / name).write_text(text)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
    monkeypatch.setattr(cores.psutil, "cpu_count", lambda logical: fast + slow)
    monkeypatch.setattr(cores, "cpu_quota", lambda: None)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's description of the cores")
@pytest.mark.parametrize(
    ("fast", "slow", "intel", "usable", "kept_to"),
    [
        (16, 0, True, 16, 0),
        (8, 16, True, 8, 16),
        (2, 8, True, 10, 0),  # eight slow threads beat two fast ones
        (4, 4, False, 4, 4),
        (12, 0, False, 12, 0),
    ],
)
def test_hyperthreads_and_efficiency_cores_are_not_counted_on(
    tmp_path, monkeypatch, fast, slow, intel, usable, kept_to
):
    processor(tmp_path, monkeypatch, fast, slow, intel=intel)
    assert cores.usable_cores(tmp_path) == usable
    assert cores.performance_cpus(tmp_path) == set(range(kept_to))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's description of the cores")
@pytest.mark.parametrize(("allowed", "usable"), [({0, 1, 2, 8, 9, 10}, 3), ({0, 8}, 2), ({0}, 1)])
def test_a_mask_counts_as_the_physical_cores_in_it(tmp_path, monkeypatch, allowed, usable):
    processor(tmp_path, monkeypatch, 8, 0, intel=True)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed)
    assert cores.usable_cores(tmp_path) == usable


def test_half_a_core_still_gets_a_thread(monkeypatch):
    monkeypatch.setattr(cores, "cpu_quota", lambda: 0.5)
    assert cores.usable_cores() == 1


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_affinity_limits_the_cores():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert cores.usable_cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)
