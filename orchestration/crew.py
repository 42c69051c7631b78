"""Where a run's groups live. The plain crew is one host, in the orchestrator's own process."""

import asyncio
import itertools
import os
import socket
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

import uvloop

from ..network.neighbours import Post
from ..network.sockets import Sockets
from .events import Event
from .host import Host

T = TypeVar("T")


def _unless_interrupted(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Ctrl-C may strike in any task. It leaves the loop at once, and needs no second report as that task's error."""
    if not isinstance(context.get("exception"), KeyboardInterrupt):
        loop.default_exception_handler(context)


class Crew:
    """The crew has an event loop of its own, which runs only during `wait`."""

    remote = False

    def __init__(self, sockets: Sockets | None = None) -> None:
        self.loop = uvloop.new_event_loop()
        self.loop.set_exception_handler(_unless_interrupted)
        self.sockets = sockets or Sockets()
        self.attempts = itertools.count(1)
        self.on_event: Callable[[Event], None] = lambda event: None
        self._host = Host(Post(self.sockets))

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.loop.run_until_complete(coroutine)

    def assemble(self) -> list[dict[str, Any]]:
        """Wait until the workers are there, and describe each."""
        return [{"host": socket.gethostname(), "pid": os.getpid(), "sharing": 1}]

    async def ask(self, action: str, arguments: list[dict[str, Any]]) -> list[Any]:
        """Call a method of the first hosts, each with its own arguments."""
        return [await getattr(self._host, action)(**arguments[0])]

    def close(self) -> None:
        if tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.wait(asyncio.wait(tasks, timeout=1))
        self._host.close()
        self.sockets.close()
        self.loop.close()
