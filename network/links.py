"""W_t as the members of a group see it: for each agent and replicate, the list of this round's links."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from .lanes import Lanes
from .randomness import Bits, fold, moment, uniform
from .stages import Kernel, Pointer, Stage, piece

Share = dict[str, Any]  # plain values and arrays: what a group is told of the run


class Rows(NamedTuple):
    """Links sorted by agent and then by neighbour. A link is listed at both ends, even if it leads one way."""

    agents: np.ndarray
    neighbours: np.ndarray
    taken: np.ndarray  # W[agent, neighbour]
    given: np.ndarray  # W[neighbour, agent]

    @classmethod
    def of(cls, receivers: np.ndarray, senders: np.ndarray, weights: np.ndarray) -> "Rows":
        size = int(max(receivers.max(initial=0), senders.max(initial=0))) + 1
        receivers, senders = receivers.astype(np.int64), senders.astype(np.int64)
        codes = np.concatenate([receivers * size + senders, senders * size + receivers])
        order = np.argsort(codes, kind="stable")
        new = np.diff(codes[order], prepend=-1) != 0
        places = np.empty(len(codes), np.int64)
        places[order] = np.cumsum(new) - 1
        taken, given = np.zeros((2, int(new.sum())))
        taken[places[: len(weights)]] = given[places[len(weights) :]] = weights
        return cls(*np.divmod(codes[order][new], size), taken, given)


class Links:
    """A schedule fills the lists, faults cut them, and mixing reads them.

    A neighbour is named by its slot: the members come first, then the agents outside whose values arrive by socket.
    `slots`, `taken` and `given` are laid out (link, replicate); `counts` and `own`, W's diagonal, (member, replicate).
    """

    def __init__(self, lanes: Lanes, share: Share) -> None:
        self.lanes, self.share = lanes, share
        replicates, bounds = len(lanes.replicates), share["room"]
        self.arguments: dict[str, Any] = {
            **lanes.sizes,
            "every": share["every"],
            "conserve": share["conserve"],
            "ids": share["ids"],
            "bounds": bounds,
            "counts": np.zeros(lanes.cells, np.int64),
            "own": np.zeros(lanes.cells),
            "slots": np.zeros((bounds[-1], replicates), np.int64),
            "taken": np.zeros((bounds[-1], replicates)),
            "given": np.zeros((bounds[-1], replicates)),
        }

    def stage(self, kernel: Kernel, **arguments: Any) -> Stage:
        return Stage(kernel, **self.arguments | arguments)

    def base(self) -> Stage:
        """Start each round from the base W."""
        self.arguments["counts"][:] = np.repeat(np.diff(self.share["bounds"]), len(self.lanes.replicates))
        self.arguments["slots"][:] = self.share["slots"][:, None]
        return self.reset(self.share["own"], self.share["taken"], self.share["given"])

    def reset(self, own: np.ndarray, taken: np.ndarray, given: np.ndarray) -> Stage:
        """Give every replicate these weights, undoing the last round's cuts."""
        return self.stage(_restore, base=(own, taken, given))

    def cut(self, fails: Callable[..., tuple[bool, bool]], *settings: Any) -> Stage:
        """Remove links. `fails` is a piece that says whether a link's inbound and outbound messages are lost."""
        return self.stage(_cutting(fails), settings=settings)

    def count(self) -> Stage:
        sent = np.zeros((len(self.lanes.members), len(self.lanes.replicates)), np.int64)
        return self.stage(_count, sent=self.lanes.keep("sent", sent))


@piece
def link_bits(key: Bits, when: Bits, sender: int, receiver: int) -> Bits:
    return fold(key ^ when, sender * 0x9E3779B1 + receiver)


@piece
def edge_chance(key: Bits, when: Bits, agent: int, neighbour: int) -> float:
    """A uniform number on which both ends of an edge agree."""
    return uniform(link_bits(key, when, min(agent, neighbour), max(agent, neighbour)))


def _restore(
    _: int, first: int, last: int, replicates: int, bounds: Pointer, own: Pointer, taken: Pointer, given: Pointer,
    base: Any,
) -> None:  # fmt: skip
    for row in range(first, last):
        kept = base[0][row]
        for cell in range(row * replicates, (row + 1) * replicates):
            own[cell] = kept
    for link in range(bounds[first], bounds[last]):
        inbound, outbound = base[1][link], base[2][link]
        for place in range(link * replicates, (link + 1) * replicates):
            taken[place], given[place] = inbound, outbound


@cache
def _cutting(fails: Any) -> Kernel:
    def cut(
        round: int, first: int, last: int, replicates: int, every: int, conserve: int, ids: Pointer, bounds: Pointer,
        counts: Pointer, own: Pointer, slots: Pointer, taken: Pointer, given: Pointer, settings: Any,
    ) -> None:  # fmt: skip
        """A lost weight goes back to the sender where mass must be conserved, and to the receiver otherwise."""
        when = moment(round // every)
        for row in range(first, last):
            for link in range(bounds[row], bounds[row + 1]):
                for replicate in range(replicates):
                    cell, place = row * replicates + replicate, link * replicates + replicate
                    if link - bounds[row] < counts[cell]:
                        inbound, outbound = fails(settings, when, ids, row, slots[place], replicate, place)
                        lost_in, lost_out = taken[place] * inbound, given[place] * outbound
                        own[cell] += lost_out if conserve else lost_in
                        taken[place] -= lost_in
                        given[place] -= lost_out

    return cut


def _count(
    _: int, first: int, last: int, replicates: int, bounds: Pointer, counts: Pointer, given: Pointer, sent: Pointer
) -> None:
    for row in range(first, last):
        for link in range(bounds[row], bounds[row + 1]):
            for replicate in range(replicates):
                cell = row * replicates + replicate
                sent[cell] += (link - bounds[row] < counts[cell]) & (given[link * replicates + replicate] > 0)


def mark_traffic(
    _: int, first: int, last: int, replicates: int, bounds: Pointer, counts: Pointer, slots: Pointer, taken: Pointer,
    given: Pointer, peer_of: Pointer, peers: int, speaks: Pointer, hears: Pointer,
) -> None:  # fmt: skip
    """Which other groups a message goes to and comes from this round: those with a link that is on in some lane."""
    for peer in range(peers):
        speaks[peer] = hears[peer] = 0
    for row in range(first, last):
        for replicate in range(replicates):
            for link in range(bounds[row], bounds[row] + counts[row * replicates + replicate]):
                place = link * replicates + replicate
                peer = peer_of[slots[place]]
                if peer >= 0:
                    speaks[peer] |= given[place] > 0
                    hears[peer] |= taken[place] > 0
