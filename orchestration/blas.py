"""Holding BLAS to one thread: it rounds differently on each number, and its idle threads spin on the agents' cores."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401  # SciPy has a BLAS of its own, which must be loaded to be found
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_holders = 0


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the process's, so it lasts until the last of several concurrent runs has ended."""
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(ThreadpoolController().limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            if not _holders:
                _limit.close()
