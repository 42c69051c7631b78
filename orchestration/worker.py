"""A worker: it joins an orchestrator, hosts the groups that it is given, and leaves when the orchestrator does."""

import asyncio
import os
import secrets
import socket
import sys
import threading
import time
import traceback
from typing import Any
from urllib.parse import urlsplit

import uvloop

from ..network.addresses import facing, port_range
from ..network.errors import InputError, RunError
from ..network.mailbox import Mailbox
from ..network.neighbours import Post, UnreachableError
from ..network.sockets import KeyPair, Sockets
from ..network.wire import PROTOCOL, decode, encode
from .blas import one_blas_thread
from .events import Event, logger
from .host import Host
from .invitation import CONTROL_LIMIT, ORCHESTRATOR, Invitation, release

_JOIN_SECONDS = 10.0  # beyond the run's patience


def serve(
    invitation: Invitation, address: str | None = None, ports: range | None = None, ticket: str | None = None,
    tethered: bool = False,
) -> None:  # fmt: skip
    """Work until dismissed. Peers call this worker at `address`, by default the one that faces the orchestrator.

    A launcher knows the worker by its `ticket`. A `tethered` one is ended with the orchestrator by other means, and
    so can wait for one that is merely suspended.
    """
    address = address or facing(urlsplit(invitation.address).hostname or "")
    ports = ports or (port_range(invitation.ports) if invitation.ports else None)
    with one_blas_thread():
        uvloop.run(_Worker(invitation, address, ports, ticket, tethered).serve())


class _Worker:
    def __init__(
        self, invitation: Invitation, address: str, ports: range | None, ticket: str | None, tethered: bool
    ) -> None:
        self._invitation, self._patience = invitation, float("inf") if tethered else invitation.patience
        self._about = {"host": socket.gethostname(), "address": address, "pid": os.getpid(), "ticket": ticket}
        self._keys = KeyPair(invitation.public_key, invitation.secret_key)
        self._sockets = Sockets(self._keys.public, invitation.patience)
        self._post = Post(self._sockets, self._keys, address, ports, invitation.patience)
        self._host = Host(self._post)
        self._events: list[Event] = []
        self._log = logger("worker", self._events.append)

    async def serve(self) -> None:
        control = self._sockets.router(secrets.token_hex(8).encode())
        self._sockets.connect(control, self._invitation.address, self._invitation.orchestrator_key, self._keys)
        self._mailbox = Mailbox(control, 0, CONTROL_LIMIT)
        self._line = self._mailbox.open(ORCHESTRATOR)
        self._task: asyncio.Task[None] | None = None
        try:
            trial = self._sockets.router(b"trial")  # a wrong --address is this worker's fault, and not the run's
            self._sockets.listen(trial, self._post.host, self._post.ports, self._keys)
            trial.close()
            await self._join()
            await self._obey()
        finally:
            if self._task:
                self._task.cancel()
            self._host.close()
            self._mailbox.close()
            self._sockets.close()

    async def _join(self) -> None:
        deadline = time.monotonic() + self._patience + _JOIN_SECONDS
        while self._mailbox.drain() or self._mailbox.silences():
            if time.monotonic() > deadline:
                raise RunError(
                    f"the orchestrator at {self._invitation.address} did not admit this worker; "
                    "check that it is running, that the join file is this run's, and that no firewall is between"
                )
            await asyncio.sleep(0.005)
        self._line.send(encode({"protocol": PROTOCOL, "release": release(), **self._about}))

    async def _obey(self) -> None:
        while True:
            while not self._line.arrived:
                await self._mailbox.wait()
                if self._mailbox.silences().get(ORCHESTRATOR, 0) > self._patience:
                    raise RunError(f"the orchestrator at {self._invitation.address} is gone")
            order = decode(self._line.arrived.popleft())
            if self._task:  # an order that is still being carried out belongs to an attempt that was given up
                self._task.cancel()
                await asyncio.wait([self._task])
            if order["do"] == "leave":
                if order.get("reason"):
                    raise RunError(order["reason"])
                return
            self._task = asyncio.create_task(self._carry_out(order))

    async def _carry_out(self, order: dict[str, Any]) -> None:
        def reply(**outcome: Any) -> bytes:
            return encode({"number": order["number"], "events": self._events, **outcome})

        host, arguments = self._host, order["arguments"]
        actions: dict[str, Any] = {"load": host.load, "connect": host.connect, "advance": host.advance}
        try:
            result = await actions[order["do"]](**arguments)
            if order["do"] == "load":
                agents = sum(len(share["network"]["own"]) for _, share, _ in arguments["groups"])
                self._log.info("groups_loaded", groups=len(arguments["groups"]), agents=agents)
            message = reply(result=result)
        except UnreachableError as error:
            message = reply(unreachable=error.group)
        except InputError as error:
            message = reply(refused=": ".join(filter(None, [error.key, str(error)])))
        except RunError as error:
            message = reply(failed=str(error))
        except Exception:
            message = reply(failed=traceback.format_exc())
        self._line.send(message)
        self._events.clear()
        self._mailbox.drain()


def _main() -> None:
    """A launched worker reads its invitation from a pipe, and ends as soon as the pipe's other end is closed."""
    line = sys.stdin.buffer.readline()

    def watch() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    if line:
        try:
            serve(Invitation.loads(line, "the pipe"), ticket=sys.argv[1], tethered="tethered" in sys.argv)
        except (InputError, RunError) as error:
            sys.exit(f"gossiplab worker: {error}")


if __name__ == "__main__":
    _main()
