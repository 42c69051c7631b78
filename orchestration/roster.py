"""Who has come to the control socket: members, spares that wait for a place, and those who were sent away."""

import itertools
from dataclasses import dataclass
from typing import Any

from ..network.line import Line
from ..network.mailbox import Mailbox
from ..network.wire import PROTOCOL, MalformedError, decode, encode
from .invitation import CONTROL_LIMIT, release

GREETING_LIMIT = 4096  # bytes that a caller may send before it is a member


@dataclass(eq=False)
class Member:
    name: bytes  # on the control socket
    ticket: str | None  # with its launcher
    line: Line
    about: dict[str, Any]

    def __str__(self) -> str:
        return "worker {worker} (pid {pid} on {host}, {address})".format(**self.about)


class Roster:
    def __init__(self, mailbox: Mailbox) -> None:
        self.members: list[Member] = []
        self.tickets: set[str] = set()  # of all who have ever greeted
        self._mailbox = mailbox
        self._callers: dict[bytes, Line] = {}
        self._spares: list[Member] = []
        self._numbers = itertools.count()
        mailbox.on_stranger = self._answer

    def _answer(self, name: bytes) -> Line:
        """Only a holder of the run's key gets this far."""
        line = self._callers[name] = self._mailbox.open(name)
        return line

    def hear_greetings(self) -> list[str]:
        """Those who have greeted become spares. Return a sentence on each that runs another version."""
        complaints = []
        for name in [name for name, line in self._callers.items() if line.arrived]:
            line = self._callers.pop(name)
            try:
                said = decode(line.arrived.popleft())
                protocol, version, ticket = said["protocol"], str(said["release"]), str(said.get("ticket") or "")
                about = {"host": str(said["host"]), "address": str(said["address"]), "pid": int(said["pid"])}
            except (MalformedError, KeyError, TypeError, ValueError, IndexError, OverflowError):
                self.send_away(line, "this worker's greeting was not understood")
                continue
            member = Member(name, ticket or None, line, {"worker": next(self._numbers), **about})
            if str(protocol) != str(PROTOCOL) or version != release():
                complaints.append(f"{member} runs gossiplab {version}, and this is {release()}; install the same")
                self.send_away(line, complaints[-1].replace("this is", "the orchestrator"))
            elif ticket in self.tickets:
                self.send_away(line, "this worker's task was run before, and the orchestrator replaces workers itself")
            else:
                self._spares.append(member)
            self.tickets |= {ticket} - {""}
        return complaints

    def fill(self, places: int) -> list[Member]:
        """Give the free places to spares that are still connected, and return these."""
        silent = self._mailbox.silences()
        chosen = [spare for spare in self._spares if spare.name not in silent][: places - len(self.members)]
        for member in chosen:
            self._spares.remove(member)
            member.line.limit = CONTROL_LIMIT
        self.members += chosen
        return chosen

    @staticmethod
    def send_away(line: Line, reason: str | None = None) -> None:
        """The line stays open, so a worker that is cut off now hears this when it is back."""
        line.send(encode({"do": "leave", "reason": reason}))
