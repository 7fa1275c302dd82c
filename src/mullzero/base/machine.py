"""What this process may use of the machine. Libraries overlook a container's limits."""

import ctypes
import math
import os
import platform
import resource
from pathlib import Path

import psutil

from mullzero.errors import UsageError

CORES_VARIABLE = "MULLZERO_CORES"
"""The most cores that a run takes for its own, on a machine that it shares."""

CACHE_SHARE = 0.25
"""Of a host's memory: the most that a run's frame caches take together."""

_CGROUP = Path("/sys/fs/cgroup")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def available_cores(cgroup: Path = _CGROUP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _numbers(cgroup / "cpu.max") or _numbers(
        cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"
    )
    limits = [cores or 1, *([math.ceil(quota[0] / quota[1])] if quota else [])]
    if share := os.environ.get(CORES_VARIABLE):
        if not share.isdecimal() or not int(share):
            raise UsageError(f"{CORES_VARIABLE}={share} is no number of cores. Fix or unset it.")
        limits.append(int(share))
    return min(limits)


def available_memory(cgroup: Path = _CGROUP) -> int:
    limit = _numbers(cgroup / "memory.max") or _numbers(cgroup / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *limit])


def process_memory() -> int:
    """What one process like this can still take. `ulimit -v` and `-d` bind each process alone."""
    used, left = psutil.Process().memory_info(), [available_memory()]
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.rss)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(max(0, limit - taken))
    return min(left)


def idle_cores() -> float:
    """Of the whole host, since the last call."""
    return (os.cpu_count() or 1) * (1 - psutil.cpu_percent() / 100)


def limit_threads(threads: int) -> None:
    """Size the thread pools of libraries that are yet to be imported."""
    os.environ.update(thread_limits(threads))
    let_threads_sleep()


def let_threads_sleep() -> None:
    """A thread that spins while another has lost its core takes the time that this one needs."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # 2^20 cycles, and not 2^28


def thread_limits(threads: int) -> dict[str, str]:
    return {f"{name}_NUM_THREADS": str(threads) for name in ("OMP", "MKL", "OPENBLAS", "NUMBA")}


def keep_freed_memory() -> None:
    """glibc would hand each batch's buffers back to the kernel, and fault them in for the next."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 128 * 2**20)


def _numbers(*paths: Path) -> list[int]:
    """What the files hold, or nothing if they are absent or set no limit."""
    try:
        words = [word for path in paths for word in path.read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []
