"""The machine."""

import ctypes
import os
import sys
from pathlib import Path

import psutil

# Models of this size wait on memory and on each other's threads beyond about eight.
MAX_DEFAULT_THREADS = 8


def usable_cores() -> int:
    """Physical cores, less what the affinity mask and a container's CPU quota take away."""
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        allowed = len(os.sched_getaffinity(0))
        # Two hyperthreads of one core still beat a single thread.
        cores = min(max(cores, 2), allowed)
    if (quota := cpu_quota()) is not None:
        cores = min(cores, int(quota))
    return max(cores, 1)


def default_threads() -> int:
    return min(usable_cores(), MAX_DEFAULT_THREADS)


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest cgroup quota over this process, in cores."""
    mount = root / "sys/fs/cgroup"
    limits = [_words(mount / "cpu/cpu.cfs_quota_us") + _words(mount / "cpu/cpu.cfs_period_us")]
    limits += [_words(group / "cpu.max") for group in _groups(root)]
    return min(
        (int(pair[0]) / int(pair[1]) for pair in limits if len(pair) == 2 and pair[0].isdigit()),
        default=None,
    )


def usable_memory_bytes(root: Path = Path("/")) -> int:
    """The machine's, or the tightest cgroup limit over this process."""
    limits = _words(root / "sys/fs/cgroup/memory/memory.limit_in_bytes")
    limits += [word for group in _groups(root) for word in _words(group / "memory.max")]
    return min([int(psutil.virtual_memory().total), *map(int, filter(str.isdigit, limits))])


def _groups(root: Path) -> list[Path]:
    own = next((line[4:] for line in _words(root / "proc/self/cgroup") if line[:4] == "0::/"), "")
    return [root / "sys/fs/cgroup" / group for group in (Path(own), *Path(own).parents)]


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []


_M_ARENA_MAX = -8


def share_arenas() -> None:
    """Call it before any thread starts. Each would get an arena that keeps its own peak, out of
    `trim_heap`'s reach: 340 MB of free memory after two minutes of mixed work."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 2)


def trim_heap() -> None:
    """glibc keeps the heap of the busiest moment for ever, unless asked. It takes about 20 ms."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
