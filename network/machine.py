"""What this machine can give: memory, cores and file descriptors."""

import gc
import os
import resource
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from .errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def require_memory(size: float, what: str, mend: str, key: str | None = None) -> None:
    """Refuse before allocating: the kernel would grant the memory and kill the process on first use."""
    if size < 2**26:
        return
    if size > psutil.virtual_memory().available / 20:
        gc.collect()  # an earlier cell of a sweep may have left its arrays in reference cycles
    free = psutil.virtual_memory().available
    if _CONTAINER_LIMIT.exists() and (limit := _CONTAINER_LIMIT.read_text().strip()).isdigit():
        free = min(free, int(limit))
    if size > free:
        raise InputError(
            f"{what} would need about {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free; {mend}", key
        )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_blocks(fill: Callable[[slice], object], rows: int, width: int) -> None:
    """Call `fill` on blocks of rows that fit the cache, on all cores. It should release the GIL."""
    step = max(1, 2**17 // max(width, 1))
    with ThreadPoolExecutor(cores()) as pool:
        list(pool.map(fill, (slice(start, start + step) for start in range(0, rows, step))))


def require_descriptors(count: int) -> None:
    """Raise the soft limit on open files to leave room for `count` more, or refuse."""
    needed = count + psutil.Process().num_fds() + 64
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise InputError(
            f"these sockets need {needed:,} open files in one process and the limit is {hard:,}; "
            "raise `ulimit -n`, or use a larger group size",
            "placement.group_size",
        )
    if soft != resource.RLIM_INFINITY and needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
