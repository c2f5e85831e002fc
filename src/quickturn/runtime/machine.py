"""This machine's cores and memory: how much the process can use, and giving memory back."""

import ctypes
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import psutil

from quickturn.runtime.errors import ModelError

# Models of this size wait on memory and on each other's threads beyond about eight.
MAX_DEFAULT_THREADS = 8

EFFICIENCY_SPEED = 0.5  # of a performance core's, where the system does not say
SLOW_BELOW = 0.75  # of the fastest core's speed; cores of one kind differ by a few percent

_M_ARENA_MAX = -8  # from glibc's malloc.h
_CPUS = "sys/devices/system/cpu"


def usable_cores(root: Path = Path("/")) -> int:
    """Count the physical cores that models run on, within the affinity mask and any CPU quota.

    Efficiency cores count only if a step would be slower without them.
    """
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if sys.platform == "linux":
        cores = min(len(one_cpu_per_core(root)), cores)
        # Two hyperthreads of one core still beat a single thread.
        cores = max(cores, min(len(_allowed_cpus()), 2))
    else:
        fast = _performance_cores(cores)
        cores = fast if _is_quicker_on(fast, cores, EFFICIENCY_SPEED) else cores
    quota = cpu_quota()
    if quota is not None:
        cores = min(cores, int(quota))
    return max(cores, 1)


def one_cpu_per_core(root: Path = Path("/")) -> list[int]:
    """List one of Linux's CPUs for each physical core that models run on."""
    return _first_hyperthreads(performance_cpus(root) or _allowed_cpus(), root)


def performance_cpus(root: Path = Path("/")) -> frozenset[int]:
    """Return Linux's fast CPUs if a step should keep off some slower ones, and else none."""
    efficient = _cpu_list(root / "sys/devices/cpu_atom/cpus")  # Intel's
    speeds: dict[int, float] = {}
    for cpu in _allowed_cpus():
        [capacity] = _words(root / _CPUS / f"cpu{cpu}/cpu_capacity") or ["1024"]
        speeds[cpu] = min(int(capacity) / 1024, EFFICIENCY_SPEED if cpu in efficient else 1)
    fastest = max(speeds.values(), default=0)
    fast = frozenset(cpu for cpu, speed in speeds.items() if speed >= SLOW_BELOW * fastest)
    if len(fast) == len(speeds):
        return frozenset()
    slowest = min(speeds.values()) / fastest
    cores = _first_hyperthreads(speeds, root)
    is_quicker = _is_quicker_on(len(fast.intersection(cores)), len(cores), slowest)
    return fast if is_quicker else frozenset()


def _is_quicker_on(fast: int, cores: int, slowest_speed: float) -> bool:
    """Whether a step is quicker on the fast cores alone. It keeps its slowest thread's pace."""
    return fast >= min(cores, MAX_DEFAULT_THREADS) * slowest_speed


def _allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def _first_hyperthreads(cpus: Iterable[int], root: Path) -> list[int]:
    """Keep one of these CPUs for each physical core."""
    by_core: dict[int, int] = {}
    for cpu in sorted(cpus):
        siblings = _cpu_list(root / _CPUS / f"cpu{cpu}/topology/thread_siblings_list")
        by_core.setdefault(min(siblings, default=cpu), cpu)
    return list(by_core.values())


def _cpu_list(path: Path) -> set[int]:
    """Read a list of CPUs such as "0-3,8"."""
    cpus: set[int] = set()
    for stretch in filter(None, "".join(_words(path)).split(",")):
        first, _, last = stretch.partition("-")
        cpus.update(range(int(first), int(last or first) + 1))
    return cpus


def _performance_cores(cores: int) -> int:
    """Count the performance cores among all the physical ones, on a system other than Linux."""
    if sys.platform == "darwin":
        count = ctypes.c_int()
        size = ctypes.c_size_t(ctypes.sizeof(count))
        name = b"hw.perflevel0.physicalcpu"
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(count), ctypes.byref(size), None, 0)
        return count.value or cores
    # Where only some cores have a second hyperthread, those are the performance cores.
    doubled = (os.cpu_count() or cores) - cores
    return doubled if 0 < doubled < cores else cores


def default_threads() -> int:
    """Return the most threads that one step runs on, unless the `threads` setting is given."""
    return min(usable_cores(), MAX_DEFAULT_THREADS)


def lacks_avx2() -> bool:
    """Whether this is an x86 processor below x86-64-v3, the level that has AVX2, FMA and BMI2."""
    import numpy as np

    missing = np.show_config(mode="dicts")["SIMD Extensions"].get("not found", ())
    return "X86_V3" in missing


def require_avx2(library: str, alternative: str) -> None:
    """Raise `ModelError` where a library's AVX2 instructions would end the process."""
    if lacks_avx2():
        raise ModelError(
            f"{library} needs a processor with AVX2, and this one has none. In a virtual machine, "
            f"set the processor type to the host's. {alternative}"
        )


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
