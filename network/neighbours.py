"""A group's exchange with the groups next to it."""

import asyncio
from typing import NamedTuple

from .errors import RunError
from .gossip import Border
from .mailbox import Mailbox
from .sockets import KeyPair, Sockets

_YIELDS = 3  # turns given to the groups of this process before the event loop is asked to watch the socket


class UnreachableError(RunError):
    def __init__(self, group: int) -> None:
        super().__init__(f"group {group} cannot be reached")
        self.group = group


class Post(NamedTuple):
    """How a worker's groups are reached, and how long they wait for a broken connection to mend."""

    sockets: Sockets
    keys: KeyPair | None = None
    host: str = ""
    ports: range | None = None
    patience: float = 0.0


class Neighbours:
    def __init__(self, post: Post, attempt: int, group: int, border: Border, local: set[int]) -> None:
        """`local` holds the groups of this process, which are reached without TCP."""
        self.post, self.attempt, self.group, self.local = post, attempt, group, local
        self.peers: list[int] = border.peers.tolist()
        socket = post.sockets.router(self._name(group))
        self.mailbox = Mailbox(socket, attempt, 8 + max(len(box) for box in border.incoming))
        socket.bind(self._inproc(group))
        self.remote = not local.issuperset(self.peers)
        self.nearby = not local.isdisjoint(self.peers)
        self._turns = _YIELDS * self.nearby
        self._alone = len(local) == 1  # then nothing else wants this thread, and blocking wakes sooner than the loop
        called = any(peer < group and peer not in local for peer in self.peers)  # of two peers, the lower calls
        self.address = post.sockets.listen(socket, post.host, post.ports, post.keys) if called and post.keys else None
        lines = [self.mailbox.open(self._name(peer), peer not in local) for peer in self.peers]
        self._sending = list(enumerate(zip(lines, border.outgoing, strict=True)))
        self._hearing = list(enumerate(zip(lines, border.incoming, strict=True)))
        self._speaks, self._hears = border.speaks.data, border.hears.data
        self.sent = 0

    def _name(self, group: int) -> bytes:
        """With the attempt in it, a worker that was given up cannot come back and take a live peer's place."""
        return b"%d/%d" % (self.attempt, group)

    def _inproc(self, group: int) -> str:
        return f"inproc://{self.attempt}/{group}"

    def call(self, addresses: dict[int, str]) -> None:
        for peer in self.peers:
            if peer > self.group and peer in self.local:
                self.mailbox.socket.connect(self._inproc(peer))
            elif peer > self.group and (keys := self.post.keys):
                self.post.sockets.connect(self.mailbox.socket, addresses[peer], keys.public, keys)

    async def meet(self) -> None:
        """Return once every peer is connected."""
        self.mailbox.restart_silences()  # until now, the peers' workers may have been compiling
        while True:
            self.mailbox.drain()
            for line in self.mailbox.lines.values():
                line.probe()
            if not self.mailbox.silences():
                return self.settle()
            self._require_connections()
            await asyncio.sleep(0.005)

    def _require_connections(self) -> None:
        for name, seconds in self.mailbox.silences().items():
            if seconds > self.post.patience:
                raise UnreachableError(int(name.partition(b"/")[2]))

    async def exchange(self, round: int) -> None:
        """Send the border's outgoing rows and fill its incoming ones. A line keeps order, so early messages wait."""
        mailbox, stamp = self.mailbox, round.to_bytes(8, "little")
        packed, message = None, b""
        for peer, (line, box) in self._sending:
            if self._speaks[peer]:
                if box is not packed:
                    packed, message = box, stamp + box
                line.send(message)
                self.sent += 1
        if self.nearby:
            mailbox.rest()  # reading below is cheaper than being woken for each message
            await asyncio.sleep(0)
        for peer, (line, box) in self._hearing:
            if self._hears[peer]:
                turns = self._turns
                while not line.arrived:
                    if not mailbox.take(self._alone):
                        turns -= 1
                        await (asyncio.sleep(0) if turns > 0 else self._wait())
                message = line.arrived.popleft()
                if len(message) != 8 + len(box) or not message.startswith(stamp):
                    raise RunError(f"group {self.peers[peer]} sent a message that does not belong to round {round}")
                box[:] = memoryview(message)[8:]

    async def _wait(self) -> None:
        await self.mailbox.wait()
        if self.remote:
            self._require_connections()

    def settle(self) -> None:
        """Between windows a peer may still need the rest of a large message, or one that it lost."""
        self.mailbox.listen()
        self.mailbox.drain()

    def close(self) -> None:
        self.mailbox.close()
