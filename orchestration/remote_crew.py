"""Workers in other processes, which take orders over the control socket and may be lost."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from ..network.errors import InputError, RunError
from ..network.mailbox import TICK_SECONDS, Mailbox
from ..network.sockets import KeyPair, Sockets
from ..network.wire import MalformedError, decode, encode
from .crew import Crew
from .interruption import Interruption
from .invitation import ORCHESTRATOR, Invitation
from .launchers import Launcher
from .roster import GREETING_LIMIT, Member, Roster


class WorkerLostError(RunError):
    def __init__(self, causes: dict[Member, str]) -> None:
        super().__init__("; ".join(causes.values()))
        self.causes = causes


class PeerUnreachableError(RunError):
    def __init__(self, member: Member, group: int) -> None:
        super().__init__(f"{member} cannot reach group {group}")
        self.member, self.group = member, group


class RemoteCrew(Crew):
    remote = True

    def __init__(
        self, launcher: Launcher, patience: float, interruption: Interruption, tell: Callable[[str], None]
    ) -> None:
        own, theirs = KeyPair.new(), KeyPair.new()
        super().__init__(Sockets(theirs.public, patience))
        self._launcher, self._patience, self._interruption, self._tell = launcher, patience, interruption, tell
        self._orders = itertools.count()
        self._assembled = False
        self._waiting = launcher.join_seconds  # for how long the next `assemble` waits for a full crew
        self._mailbox = self.wait(self._open())
        self._roster = Roster(self._mailbox)
        self.members = self._roster.members
        try:
            launcher.open()
            address = self.sockets.listen(self._mailbox.socket, launcher.host, launcher.ports, own)
            ports = f"{span[0]}-{span[-1]}" if (span := launcher.worker_ports) else None
            self._invitation = Invitation(address, own.public, *theirs, patience, ports)
            launcher.start(self._invitation, launcher.count)
        except BaseException:
            self.close()
            raise

    async def _open(self) -> Mailbox:
        return Mailbox(self.sockets.router(ORCHESTRATOR), 0, GREETING_LIMIT)

    def assemble(self) -> list[dict[str, Any]]:
        """The first time, all must come. After a loss, those who are there in time go on."""
        with self._interruption.deferred():  # it is looked for between two waits, and so never strikes inside one
            self.wait(self._assemble())
        self._interruption.check(at_once=True)
        self._assembled, self._waiting = True, 0.0
        hosts = Counter(member.about["host"] for member in self.members)
        return [member.about | {"sharing": hosts[member.about["host"]]} for member in self.members]

    async def _assemble(self) -> None:
        launcher, deadline, told = self._launcher, time.monotonic() + self._waiting, 0
        while missing := self._admit():
            failures = [how for ticket, how in launcher.ended().items() if ticket not in self._roster.tickets]
            if len(failures) >= (missing if self._assembled else 1) or time.monotonic() > deadline:
                if self._assembled and self.members:
                    if self._waiting:
                        self._tell(f"Going on with {len(self.members)} of {launcher.count} workers.")
                    return
                cause = f"a worker {failures[0]} before it joined" if failures else "no more came in time"
                raise RunError(f"{len(self.members)} of {launcher.count} workers are here: {cause}{launcher.advice}")
            if missing != told and (notice := launcher.waiting(missing)):
                self._tell(notice)
            told = missing
            self._interruption.check(at_once=True)
            launcher.tend()
            waiting = asyncio.ensure_future(self._mailbox.wait())
            await asyncio.wait([waiting], timeout=TICK_SECONDS)  # the mailbox does not tick until someone has called
            waiting.cancel()

    def _admit(self) -> int:
        """Return the number of places that are still free."""
        self._mailbox.drain()
        for complaint in self._roster.hear_greetings():
            if not self._assembled:
                raise InputError(complaint)
            self._tell(f"Refused: {complaint}.")
        for member in self._roster.fill(self._launcher.count):
            if self._launcher.distant:
                self._tell(f"Joined: {member}")
        return self._launcher.count - len(self.members)

    async def ask(self, action: str, arguments: list[dict[str, Any]]) -> list[Any]:
        number, results = next(self._orders), {}
        asked = self.members[: len(arguments)]
        for member, given in zip(asked, arguments, strict=True):
            member.line.send(encode({"do": action, "number": number, "arguments": given}))
        while len(results) < len(asked):
            await self._mailbox.wait()
            for member in asked:
                while member.line.arrived:
                    reply = self._read(member)
                    if reply["number"] == number:  # an earlier one answers an attempt that was given up
                        results[member] = self._result(member, reply)
            if len(results) < len(asked):
                self._require_alive(asked, self._patience)
                self._interruption.check()
        for complaint in self._roster.hear_greetings():
            self._tell(f"Refused: {complaint}.")
        return [results[member] for member in asked]

    def _read(self, member: Member) -> dict[str, Any]:
        try:
            reply, source = decode(member.line.arrived.popleft()), f"worker {member.about['worker']}"
            events = [{**event, "event": str(event["event"]), "source": source} for event in reply["events"]]
            reply["number"] = int(reply["number"])
        except (MalformedError, KeyError, TypeError, ValueError, IndexError, OverflowError):
            raise WorkerLostError({member: f"{member} sent a malformed reply"}) from None
        for event in events:
            self.on_event(event)
        return reply

    def _result(self, member: Member, reply: dict[str, Any]) -> Any:
        if "unreachable" in reply:
            self._require_alive(self.members, self._patience / 2)  # the likelier cause comes first
            raise PeerUnreachableError(member, reply["unreachable"])
        if "refused" in reply:
            raise InputError(f"{member}: {reply['refused']}")
        if "result" not in reply:
            raise RunError(f"{member}: {reply.get('failed')}")
        return reply["result"]

    def _require_alive(self, members: list[Member], patience: float) -> None:
        """ZeroMQ's own thread answers heartbeats, so a worker that is busy, however long, stays connected."""
        ended, silences = self._launcher.ended(), self._mailbox.silences()

        def lost(members: list[Member], patience: float) -> dict[Member, str]:
            causes = {}
            for member in members:
                if member.ticket in ended:
                    causes[member] = f"{member} {ended[member.ticket]}"
                elif (seconds := silences.get(member.name, 0)) > patience:
                    causes[member] = f"{member} has answered no heartbeat for {seconds:.0f} s"
            return causes

        if (ended or silences) and lost(members, patience):
            raise WorkerLostError(lost(self.members, self._patience / 2))

    def give_up(self, lost: Mapping[Member, str]) -> None:
        """The next `assemble` waits a while for replacements, and then goes on without."""
        for member, cause in lost.items():
            self.members.remove(member)
            self._roster.send_away(member.line, f"the orchestrator gave this worker up: {cause}")
            if member.ticket:
                self._launcher.stop(member.ticket)
                self._launcher.start(self._invitation, 1)
        self._waiting = self._patience + self._launcher.restart_seconds

    def close(self) -> None:
        try:
            if self._launcher.distant:
                self.wait(self._say_goodbye())
        finally:
            self._launcher.close()
            self._mailbox.close()
            super().close()

    async def _say_goodbye(self) -> None:
        mailbox, deadline, told = self._mailbox, time.monotonic() + 2, set()
        mailbox.drain()
        while time.monotonic() < deadline and len(mailbox.silences()) < len(mailbox.lines):
            for name in mailbox.lines.keys() - told:
                self._roster.send_away(mailbox.lines[name])
                told.add(name)
            await asyncio.sleep(0.01)
            mailbox.drain()
            mailbox.probe()
