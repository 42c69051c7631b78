"""One ROUTER socket on an event loop, with a Line to each peer."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

import zmq
from zmq.backend import Socket as RawSocket

from .line import Line
from .wire import MalformedError, read_frame

TICK_SECONDS = 0.1
_BLOCKING_MILLISECONDS = 5

# Plain integers and the backend's own methods: the enums and wrappers cost more than a small message does.
_MORE, _NOW = int(zmq.SNDMORE | zmq.DONTWAIT), int(zmq.DONTWAIT)
_EVENTS, _READABLE = int(zmq.EVENTS), int(zmq.POLLIN)
_send: Any = RawSocket.send
_receive: Any = RawSocket.recv
_get: Any = RawSocket.get


class Mailbox:
    """The event loop is asked to wait only when nothing is ready."""

    def __init__(self, socket: zmq.Socket, attempt: int, limit: int) -> None:
        self.socket, self.attempt, self.limit = socket, attempt, limit
        self.lines: dict[bytes, Line] = {}
        self.on_stranger: Callable[[bytes], Line | None] = lambda name: None
        self.malformed = 0
        self._silent_since: dict[bytes, float] = {}
        self._watched: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self._waiters: list[asyncio.Future[None]] = []
        self._descriptor: int = _get(socket, zmq.FD)
        socket.set(zmq.RCVTIMEO, _BLOCKING_MILLISECONDS)
        self._listening = False
        self._timer: asyncio.Handle | None = None

    def open(self, name: bytes, remote: bool = True) -> Line:
        """A remote peer's connection can break, so it is probed at each tick."""
        socket, silent_since = self.socket, self._silent_since

        def transmit(frame: bytes) -> None:
            try:
                _send(socket, name, _MORE)
            except zmq.ZMQError:  # not connected: the line keeps the frame until a probe shows the gap
                silent_since.setdefault(name, time.monotonic())
                return
            _send(socket, frame, _NOW)
            if silent_since:
                silent_since.pop(name, None)

        line = self.lines[name] = Line(self.attempt, transmit, self.limit)
        if remote:
            self._watched.append(name)
            silent_since[name] = time.monotonic()
            self._timer = self._timer or self._loop.call_soon(self._tick)
        return line

    def restart_silences(self) -> None:
        self._silent_since.update(dict.fromkeys(self._silent_since, time.monotonic()))

    def silences(self) -> dict[bytes, float]:
        """For how long each peer that has no live connection has had none."""
        for name in list(self._silent_since):
            self.lines[name].probe()
        now = time.monotonic()
        return {name: now - since for name, since in self._silent_since.items()}

    def take(self, briefly_blocking: bool = False) -> bool:
        """Hand one frame to its line, if there is one or, when blocking, if one comes within a few milliseconds."""
        try:
            name = _receive(self.socket, 0 if briefly_blocking else _NOW)
        except zmq.Again:
            return False
        frame = _receive(self.socket, _NOW, False)
        try:
            if frame.more:
                while _receive(self.socket, _NOW, False).more:
                    pass
                raise MalformedError("a frame has several parts")
            fields = read_frame(frame.buffer)
            if line := self.lines.get(name) or self.on_stranger(name):
                line.receive(fields)
        except MalformedError:
            self.malformed += 1
        return True

    def drain(self) -> bool:
        """The descriptor signals only changes, so this reads until the socket says that it is empty."""
        taken = False
        while _get(self.socket, _EVENTS) & _READABLE:
            taken |= self.take()
        return taken

    def probe(self) -> None:
        for name in self._watched:
            self.lines[name].probe()

    def _tick(self) -> None:
        self.drain()
        self.probe()
        self._wake()
        self._timer = self._loop.call_later(TICK_SECONDS, self._tick)

    def _wake(self) -> None:
        self.drain()
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters.clear()

    def listen(self) -> None:
        """From now on, frames are taken as they come."""
        if not self._listening:
            self._listening = True
            self._loop.add_reader(self._descriptor, self._wake)

    def rest(self) -> None:
        """Stop the event loop from waking for this socket, until the next wait."""
        if self._listening:
            self._listening = False
            self._loop.remove_reader(self._descriptor)

    async def wait(self) -> None:
        """Return when something may have arrived, or after a tick."""
        if not self.drain():
            self.listen()
            self._waiters.append(waiter := self._loop.create_future())
            await waiter

    def close(self) -> None:
        self.rest()
        if self._timer:
            self._timer.cancel()
        self.socket.close()
