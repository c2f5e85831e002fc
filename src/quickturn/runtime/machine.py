"""This machine's cores and memory: how much the process can use, and giving memory back."""

import ctypes
import os
import sys
from pathlib import Path

import psutil

# Models of this size wait on memory and on each other's threads beyond about eight.
MAX_DEFAULT_THREADS = 8

_M_ARENA_MAX = -8  # from glibc's malloc.h


def usable_cores() -> int:
    """Count the physical cores, less what the affinity mask and a container's quota take away."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
        # Two hyperthreads of one core still beat a single thread.
        cores = min(max(cores, 2), allowed)
    quota = cpu_quota()
    if quota is not None:
        cores = min(cores, int(quota))
    return max(cores, 1)


def default_threads() -> int:
    """Return the threads that a model runs on, unless the `threads` setting is given."""
    return min(usable_cores(), MAX_DEFAULT_THREADS)


def cpu_quota(root: Path = Path("/")) -> float | None:
    """Return the tightest cgroup quota over this process, in cores."""
    version_1 = root / "sys/fs/cgroup/cpu"
    limits = [_words(version_1 / "cpu.cfs_quota_us") + _words(version_1 / "cpu.cfs_period_us")]
    limits += [_words(group / "cpu.max") for group in _cgroups(root)]
    quotas = []
    for limit in limits:
        if len(limit) == 2 and limit[0].isdigit():  # no limit reads "max" or -1
            quota_us, period_us = limit
            quotas.append(int(quota_us) / int(period_us))
    return min(quotas, default=None)


def usable_memory_bytes(root: Path = Path("/")) -> int:
    """Return the machine's memory, or the tightest cgroup limit over this process."""
    words = _words(root / "sys/fs/cgroup/memory/memory.limit_in_bytes")
    for group in _cgroups(root):
        words += _words(group / "memory.max")
    limits = [int(word) for word in words if word.isdigit()]
    return min([int(psutil.virtual_memory().total), *limits])


def _cgroups(root: Path) -> list[Path]:
    """Return the folders of this process's version 2 cgroup and of those above it."""
    own = Path()
    for line in _words(root / "proc/self/cgroup"):
        if line.startswith("0::/"):
            own = Path(line.removeprefix("0::/"))
    return [root / "sys/fs/cgroup" / group for group in (own, *own.parents)]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


def share_arenas() -> None:
    """Make all threads share two malloc arenas. Call it before any thread starts.

    Each thread's own arena would keep its peak, out of reach of `trim_heap`: 340 MB of free memory
    after two minutes of mixed work.
    """
    _call_glibc("mallopt", _M_ARENA_MAX, 2)


def trim_heap() -> None:
    """Give freed memory back to the system, which glibc does only if asked. It takes 20 ms."""
    _call_glibc("malloc_trim", 0)


def _call_glibc(name: str, *arguments: int) -> None:
    """Call a function of the C library, if this is Linux and its library has it."""
    function = getattr(ctypes.CDLL(None), name, None) if sys.platform == "linux" else None
    if function:
        function(*arguments)
