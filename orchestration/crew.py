"""Where a run's groups live: in this process, or on workers that take orders over the control socket."""

import asyncio
import itertools
import os
import socket
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar

import uvloop

from ..network.errors import InputError, RunError
from ..network.line import Line
from ..network.mailbox import Mailbox
from ..network.neighbours import Post
from ..network.sockets import KeyPair, Sockets
from ..network.wire import PROTOCOL, MalformedError, decode, encode
from .events import Event
from .host import Host
from .interruption import Interruption
from .invitation import CONTROL_LIMIT, ORCHESTRATOR, Invitation, release
from .launchers import Launcher

T = TypeVar("T")


class WorkerLostError(RunError):
    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = index


class PeerUnreachableError(RunError):
    def __init__(self, index: int, group: int) -> None:
        super().__init__(f"worker {index} cannot reach group {group}")
        self.index, self.group = index, group


class Crew:
    """One host in this process. The event loop runs only during a call, and the caller is plain code."""

    remote = False

    def __init__(self, sockets: Sockets | None = None) -> None:
        self.loop = uvloop.new_event_loop()
        self.sockets = sockets or Sockets()
        self.attempts = itertools.count(1)
        self.on_event: Callable[[Event], None] = lambda event: None
        self._host = Host(Post(self.sockets))

    def wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.loop.run_until_complete(coroutine)

    def assemble(self) -> list[dict[str, Any]]:
        """Wait until the workers are there, and describe each."""
        return [{"host": socket.gethostname(), "pid": os.getpid(), "sharing": 1}]

    def ask(self, action: str, arguments: list[dict[str, Any]]) -> list[Any]:
        """Call a method of the first hosts, each with its own arguments."""
        return [self.wait(getattr(self._host, action)(**arguments[0]))]

    def close(self) -> None:
        if tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.wait(asyncio.wait(tasks, timeout=1))
        self._host.close()
        self.sockets.close()
        self.loop.close()


@dataclass
class Member:
    name: str
    line: Line
    about: dict[str, Any]
    number: int

    def __str__(self) -> str:
        return "worker {number} (pid {pid} on {host}, {address})".format(number=self.number, **self.about)


class Workers(Crew):
    remote = True

    def __init__(
        self, launcher: Launcher, count: int, patience: float, interruption: Interruption, tell: Callable[[str], None]
    ) -> None:
        own, theirs = KeyPair.new(), KeyPair.new()
        super().__init__(Sockets(admitted=theirs.public))
        self.members: list[Member] = []
        self._launcher, self._wanted, self._patience = launcher, count, patience
        self._interruption, self._tell = interruption, tell
        self._orders, self._numbers = itertools.count(), itertools.count()
        self._joining: dict[str, Line] = {}
        self._dismissed: set[bytes] = set()
        self._join_seconds = launcher.join_seconds
        self._mailbox = self.wait(self._open())
        try:
            address = self.sockets.listen(self._mailbox.socket, launcher.host, launcher.ports, own)
            address = address.replace("0.0.0.0", socket.gethostname())
            self._invitation = Invitation(address, own.public, *theirs, patience)
            launcher.start(self._invitation, count)
        except BaseException:
            self.close()
            raise

    async def _open(self) -> Mailbox:
        mailbox = Mailbox(self.sockets.router(ORCHESTRATOR), 0, CONTROL_LIMIT)
        mailbox.on_stranger = self._greet
        return mailbox

    def _greet(self, name: bytes) -> Line | None:
        """Only a holder of the run's key gets this far."""
        if name in self._dismissed or not name.isalnum():
            return None
        line = self._joining[name.decode()] = self._mailbox.open(name)
        return line

    def assemble(self) -> list[dict[str, Any]]:
        self.wait(self._assemble())
        hosts = Counter(member.about.get("host") for member in self.members)
        return [
            member.about | {"worker": member.number, "sharing": hosts[member.about["host"]]} for member in self.members
        ]

    async def _assemble(self) -> None:
        began, told = time.monotonic(), 0
        while self._admit() < self._wanted:
            missing = self._wanted - len(self.members)
            if missing != told and (advice := self._launcher.waiting(missing)):
                self._tell(advice)
            told = missing
            known = {member.name for member in self.members}
            failures = [how for name, how in self._launcher.ended().items() if name not in known]
            if failures or time.monotonic() - began > (self._join_seconds or float("inf")):
                if not self.members or self._join_seconds == self._launcher.join_seconds:
                    cause = (
                        f"a worker {failures[0]} before it joined" if failures else f"{missing} did not join in time"
                    )
                    raise RunError(f"{len(self.members)} of {self._wanted} workers joined: {cause}")
                self._wanted = len(self.members)  # go on with the survivors
                return
            self._interruption.check(at_once=True)
            await self._pause()

    async def _pause(self) -> None:
        waiting = asyncio.ensure_future(self._mailbox.wait())
        await asyncio.wait([waiting], timeout=0.1)  # the mailbox does not tick until someone has joined
        waiting.cancel()

    def _admit(self) -> int:
        for name, line in list(self._joining.items()):
            if not line.arrived or len(self.members) >= self._wanted:  # one too many waits as a spare
                continue
            del self._joining[name]
            try:
                about = decode(line.arrived.popleft())
                versions = about["protocol"], about["release"]
                about = {"host": str(about["host"]), "address": str(about["address"]), "pid": int(about["pid"])}
            except (MalformedError, KeyError, TypeError, ValueError):
                self._dismiss(name, line, "this worker's greeting was not understood")
                continue
            member = Member(name, line, about, next(self._numbers))
            if versions != (PROTOCOL, release()):
                cause = (
                    f"{member} runs gossiplab {versions[1]} and the orchestrator {release()}; install the same on both"
                )
                self._dismiss(name, line, cause)
                raise InputError(cause)
            self.members.append(member)
            if self._launcher.waiting(1):
                self._tell(f"Joined: {member}, {len(self.members)} of {self._wanted}")
        return len(self.members)

    def _dismiss(self, name: str, line: Line, reason: str) -> None:
        line.send(encode({"do": "leave", "reason": reason}))
        self._mailbox.forget(name.encode())
        self._dismissed.add(name.encode())

    def ask(self, action: str, arguments: list[dict[str, Any]]) -> list[Any]:
        return self.wait(self._ask(action, arguments))

    async def _ask(self, action: str, arguments: list[dict[str, Any]]) -> list[Any]:
        number, results = next(self._orders), {}
        asked = list(enumerate(self.members[: len(arguments)]))
        for index, member in asked:
            member.line.send(encode({"do": action, "number": number, "arguments": arguments[index]}))
        while True:
            for index, member in asked:
                while member.line.arrived:
                    reply = self._read(index, member)
                    if reply["number"] == number:
                        results[index] = self._result(index, member, reply)
            if len(results) == len(asked):
                return [results[index] for index, _ in asked]
            self._require_alive(asked)
            self._interruption.check()
            await self._mailbox.wait()

    def _read(self, index: int, member: Member) -> dict[str, Any]:
        try:
            reply = decode(member.line.arrived.popleft())
            events = [{**event, "source": f"worker {member.number}"} for event in reply["events"]]
            reply["number"] = int(reply["number"])
        except (MalformedError, KeyError, TypeError, ValueError):
            raise WorkerLostError(f"{member} sent a malformed reply", index) from None
        for event in events:
            self.on_event(event)
        return reply

    def _result(self, index: int, member: Member, reply: dict[str, Any]) -> Any:
        if "unreachable" in reply:
            self._require_alive(list(enumerate(self.members)), self._patience / 2)  # the likelier cause comes first
            raise PeerUnreachableError(index, reply["unreachable"])
        if "result" not in reply:
            raise (InputError if "refused" in reply else RunError)(
                f"{member}: {reply.get('refused') or reply.get('failed')}"
            )
        return reply["result"]

    def _require_alive(self, members: list[tuple[int, Member]], patience: float | None = None) -> None:
        """ZeroMQ's own thread answers heartbeats, so a worker that is busy, however long, stays connected."""
        ended, silences = self._launcher.ended(), self._mailbox.silences()
        for index, member in members:
            if member.name in ended:
                raise WorkerLostError(f"{member} {ended[member.name]}", index)
            if (seconds := silences.get(member.name.encode(), 0)) > (patience or self._patience):
                raise WorkerLostError(f"{member} has answered no heartbeat for {seconds:.0f} s", index)

    def give_up(self, index: int, reason: str) -> None:
        """Drop a worker. The next `assemble` waits a while for another, and then goes on without."""
        member = self.members.pop(index)
        self._dismiss(member.name, member.line, f"the orchestrator gave this worker up: {reason}")
        self._launcher.stop(member.name)
        if self._launcher.replaces:
            self._launcher.start(self._invitation, 1)
        self._join_seconds = (self._launcher.join_seconds or 0) / 2 + self._patience

    def close(self) -> None:
        try:
            self.wait(self._say_goodbye())
        finally:
            self._launcher.close()
            self._mailbox.close()
            super().close()

    async def _say_goodbye(self) -> None:
        for line in self._mailbox.lines.values():
            line.send(encode({"do": "leave"}))
        deadline = time.monotonic() + (1.0 if self._launcher.host != Launcher.host or self._launcher.waiting(1) else 0)
        while time.monotonic() < deadline and len(self._mailbox.silences()) < len(self._mailbox.lines):
            self._mailbox.drain()
            self._mailbox.probe()
            await asyncio.sleep(0.01)
