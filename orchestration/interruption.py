"""Ctrl-C and SIGTERM: stop at the end of the window where one is open, and otherwise at once."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..network.errors import InputError, RunError

_GRACE_SECONDS = 5.0  # for a window to end, before it is abandoned for the last checkpoint
_ECHO_SECONDS = 0.5  # `timeout` and other wrappers pass one signal on twice


class Interruption:
    def __init__(self) -> None:
        self._since: float | None = None
        self._deferred = False
        self._grace = _GRACE_SECONDS

    @property
    def requested(self) -> bool:
        return self._since is not None

    def request(self) -> None:
        self._since = self._since or time.monotonic()

    def honour(self) -> None:
        """The window has ended. Fetching the checkpoint may now take as long as it needs."""
        self._grace = float("inf")

    def check(self, at_once: bool = False) -> None:
        if self._since is not None and (at_once or time.monotonic() - self._since > self._grace):
            raise KeyboardInterrupt

    def explains(self, error: BaseException) -> bool:
        """A library that Ctrl-C strikes in may pass it on as an error of its own."""
        ours = isinstance(error, InputError | RunError | OSError)
        return isinstance(error, KeyboardInterrupt) or (self.requested and not ours)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferred = True
        try:
            yield
        finally:
            self._deferred = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """A signal that the caller's program handles in its own way is left to it."""

        def handle(_number: int, _frame: Any) -> None:
            since = self._since
            self.request()
            if time.monotonic() - since > _ECHO_SECONDS if since else not self._deferred:
                raise KeyboardInterrupt

        defaults = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        main = threading.current_thread() is threading.main_thread()
        taken = [number for number, default in defaults.items() if main and signal.getsignal(number) == default]
        for number in taken:
            signal.signal(number, handle)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, defaults[number])
