"""Ordered, exactly-once delivery between two ends, over a connection that may break. There is no I/O here."""

from collections import deque
from collections.abc import Callable
from typing import Any

import msgpack

from .wire import PART, PART_SIZE, PROBE, RESEND, WHOLE, Frame, MalformedError

IN_FLIGHT = 2**23  # bytes that may be unacknowledged before the sender holds back
_OVERHEAD = 256  # what a frame is taken to cost beyond its payload

_pack: Any = msgpack.Packer


class Line:
    """Frames are numbered, and kept until the other end says that it has them.

    A connection keeps its order, so a frame or a probe with a later number than expected proves a loss. Nothing is
    resent on a timer, and so a slow receiver is never flooded.
    """

    def __init__(self, attempt: int, transmit: Callable[[bytes], Any], limit: int) -> None:
        self.attempt, self.transmit, self.limit = attempt, transmit, limit
        self.arrived: deque[bytes | bytearray] = deque()
        self._pack = _pack().pack
        self._kept: deque[tuple[int, bytes]] = deque()  # from frame number `_acknowledged` on
        self._waiting: deque[tuple[int, Any]] = deque()
        self._parts = bytearray()
        self._sent = self._acknowledged = self._received = 0
        self._in_flight = self._unreported = 0
        self._asked = False

    @property
    def idle(self) -> bool:
        return not self._kept and not self._waiting

    def send(self, message: bytes) -> None:
        if len(message) <= PART_SIZE and not self._waiting and self._in_flight < IN_FLIGHT:
            return self._emit(WHOLE, message)
        view = memoryview(message)
        for start in range(0, len(view) or 1, PART_SIZE):
            self._waiting.append((PART if start + PART_SIZE < len(view) else WHOLE, view[start : start + PART_SIZE]))
        self._flush()

    def _flush(self) -> None:
        while self._waiting and self._in_flight < IN_FLIGHT:
            self._emit(*self._waiting.popleft())

    def _emit(self, kind: int, payload: bytes) -> None:
        self.transmit(self._pack((self.attempt, kind, self._sent, self._received, payload)))
        self._kept.append((kind, payload))
        self._sent += 1
        self._in_flight += len(payload) + _OVERHEAD
        self._unreported = 0

    def probe(self, kind: int = PROBE) -> None:
        """Tell the other end how many frames have been sent and received."""
        self._asked, self._unreported = kind == RESEND, 0
        self.transmit(self._pack((self.attempt, kind, self._sent, self._received, b"")))

    def receive(self, frame: Frame) -> None:
        attempt, kind, number, received, payload = frame
        if attempt != self.attempt:
            return
        if received > self._sent:
            raise MalformedError("the other end acknowledges a frame that was never sent")
        while self._acknowledged < received:
            self._in_flight -= len(self._kept.popleft()[1]) + _OVERHEAD
            self._acknowledged += 1
        if kind == RESEND:
            for offset, (kept_kind, kept) in enumerate(self._kept):
                self.transmit(self._pack((attempt, kept_kind, self._acknowledged + offset, self._received, kept)))
        if number > self._received:
            if not self._asked:
                self.probe(RESEND)
        elif number == self._received and kind <= PART:
            self._accept(kind, payload)
        if self._waiting:
            self._flush()

    def _accept(self, kind: int, payload: bytes) -> None:
        if len(self._parts) + len(payload) > self.limit:
            raise MalformedError(f"a message is longer than the {self.limit:,} bytes allowed")
        self._received += 1
        if kind == PART:
            self._parts += payload
        elif self._parts:
            self._parts += payload
            self.arrived.append(self._parts)
            self._parts = bytearray()
        else:
            self.arrived.append(payload)
        self._unreported += len(payload) + _OVERHEAD
        if self._unreported > IN_FLIGHT // 4:
            self.probe()
