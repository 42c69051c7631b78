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

from ..network.errors import InputError, RunError
from ..network.mailbox import Mailbox
from ..network.neighbours import Post, UnreachableError
from ..network.sockets import KeyPair, Sockets
from ..network.wire import PROTOCOL, decode, encode
from .events import Event, logger
from .host import Host
from .invitation import CONTROL_LIMIT, ORCHESTRATOR, Invitation, release

_JOIN_SECONDS = 60.0


def serve(
    invitation: Invitation, name: str | None = None, address: str | None = None, ports: range | None = None
) -> None:
    """Work until dismissed. Peers call this worker at `address`, by default the one that faces the orchestrator."""
    uvloop.run(_Worker(invitation, name or secrets.token_hex(8), address or _facing(invitation.address), ports).serve())


def _facing(address: str) -> str:
    """Connecting a datagram socket sends nothing, and makes the kernel choose a route."""
    target = urlsplit(address)
    try:
        family, kind, _, _, remote = socket.getaddrinfo(target.hostname, target.port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(remote)
            return probe.getsockname()[0]
    except OSError as error:
        raise RunError(f"there is no route to the orchestrator at {address}: {error.strerror}") from None


class _Worker:
    def __init__(self, invitation: Invitation, name: str, address: str, ports: range | None) -> None:
        self._invitation, self._name, self._address = invitation, name, address
        self._keys = KeyPair(invitation.public_key, invitation.secret_key)
        self._sockets = Sockets(admitted=self._keys.public)
        self._host = Host(Post(self._sockets, self._keys, address, ports, invitation.patience))
        self._events: list[Event] = []
        self._log = logger("worker", self._events.append)

    async def serve(self) -> None:
        control = self._sockets.router(self._name.encode())
        self._sockets.connect(control, self._invitation.address, self._invitation.orchestrator_key, self._keys)
        self._mailbox = Mailbox(control, 0, CONTROL_LIMIT)
        self._line = self._mailbox.open(ORCHESTRATOR)
        self._task: asyncio.Task[None] | None = None
        try:
            await self._join()
            await self._obey()
        finally:
            if self._task:
                self._task.cancel()
            self._host.close()
            self._mailbox.close()
            self._sockets.close()

    async def _join(self) -> None:
        deadline = time.monotonic() + _JOIN_SECONDS
        while self._mailbox.drain() or self._mailbox.silences():
            if time.monotonic() > deadline:
                raise RunError(
                    f"the orchestrator at {self._invitation.address} did not admit this worker; "
                    "check that it is running, that the join file is this run's, and that no firewall is between"
                )
            await asyncio.sleep(0.005)
        about = {"host": socket.gethostname(), "address": self._address, "pid": os.getpid()}
        self._line.send(encode({"protocol": PROTOCOL, "release": release(), **about}))

    async def _obey(self) -> None:
        while True:
            while not self._line.arrived:
                await self._mailbox.wait()
                if self._mailbox.silences().get(ORCHESTRATOR, 0) > self._invitation.patience:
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
        reply: dict[str, Any] = {"number": order["number"]}
        action, arguments = order["do"], order["arguments"]
        actions: dict[str, Any] = {
            "load": self._host.load,
            "connect": self._host.connect,
            "advance": self._host.advance,
        }
        try:
            reply["result"] = await actions[action](**arguments)
            if action == "load":
                agents = sum(len(share["network"]["own"]) for _, share, _ in arguments["groups"])
                self._log.info("groups_loaded", groups=len(arguments["groups"]), agents=agents)
        except UnreachableError as error:
            reply["unreachable"] = error.group
        except InputError as error:
            reply["refused"] = str(error)
        except RunError as error:
            reply["failed"] = str(error)
        except Exception:
            reply["failed"] = traceback.format_exc()
        self._line.send(encode(reply | {"events": self._events}))
        self._events.clear()
        self._mailbox.drain()


def _main() -> None:
    """A local worker reads its invitation from a pipe, and ends as soon as the pipe's other end is closed."""
    line = sys.stdin.buffer.readline()

    def watch() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
    if line:
        try:
            serve(Invitation.loads(line, "the pipe"), name=sys.argv[1])
        except RunError as error:
            sys.exit(f"gossiplab worker: {error}")


if __name__ == "__main__":
    _main()
