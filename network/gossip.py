"""The network's part of a round, as stages: choose W_t before the exchange, and mix after it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .delays import delayed_mixing
from .faults import is_away
from .intrinsics import at
from .lanes import Lanes, offsets
from .links import Links, Share, mark_traffic
from .mixing import fixed_mixing, layout_of, varying_mixing
from .stages import Pointer, Stage, copy
from .topology import Network


class Border:
    """The rows that a group trades with its peers, the other groups. Each peer gets one message a round, or none."""

    def __init__(self, share: Share, messages: np.ndarray) -> None:
        members = len(share["own"])
        self.peers, peer_of, heard = np.unique(share["groups"][members:], return_inverse=True, return_counts=True)
        self.peer_of = np.concatenate([np.full(members, -1), peer_of])
        if len(share["slots"]):
            rows = np.repeat(np.arange(members), np.diff(share["bounds"]))
            ends = self.peer_of[share["slots"]]
            told, rows = np.divmod(np.unique((ends * members + rows)[ends >= 0]), members)
            speaks, hears = (np.isin(np.arange(len(heard)), ends[share[way] > 0]) for way in ("given", "taken"))
            parts = [slice(*ends) for ends in pairwise(offsets(np.bincount(told)))]
            if members == 1:  # every peer is told the same
                rows, parts = rows[:1], parts[:1] * len(parts)
        else:  # everyone hears everyone
            rows, parts = np.arange(members), [slice(0, members)] * len(heard)
            speaks = hears = np.ones(len(heard))
        self.speaks, self.hears = speaks.astype(np.uint8), hears.astype(np.uint8)
        row_size = messages[:, 0].size
        outbox, inbox = np.zeros((len(rows), row_size)), np.zeros((len(peer_of), row_size))
        views = {part.start: outbox[part].data.cast("B") for part in parts}
        self.outgoing = [views[part.start] for part in parts]
        self.incoming = [part.data.cast("B") for part in np.split(inbox, np.cumsum(heard)[:-1])]
        layout, outside = layout_of(messages, messages), np.arange(members, messages.shape[1])
        self.pack = Stage(_ferry, **layout, rows=rows, count=len(rows), box=outbox, inward=False).undivided()
        self.unpack = Stage(_ferry, **layout, rows=outside, count=len(outside), box=inbox, inward=True).undivided()


def _ferry(
    _: int, _first: int, _last: int, messages: Pointer, planes: int, height: int, span: int, rows: Pointer, count: int,
    box: Pointer, inward: int,
) -> None:  # fmt: skip
    for item in range(count):
        for plane in range(planes):
            inner, outer = at(messages, (plane * height + rows[item]) * span), at(box, (item * planes + plane) * span)
            copy(outer if inward else inner, inner if inward else outer, span)


class Gossip(NamedTuple):
    attendance: list[Stage]  # in every round: who is offline or idle
    planning: list[Stage]  # before an exchange
    mixing: list[Stage]  # after it
    away: np.ndarray | None  # (slot, replicate), where agents go offline
    idle: np.ndarray | None  # (member, replicate), where agents skip steps


def gossip(
    network: Network, lanes: Lanes, share: Share, messages: np.ndarray, mixed: np.ndarray, border: Border | None
) -> Gossip:
    faults, replicates = network.faults, len(lanes.replicates)
    away = np.zeros((len(share["ids"]), replicates), np.uint8)
    attendance, planning, idle = [], [], None
    if network.fixed:
        mixing = fixed_mixing(share, messages, mixed)
    else:
        links = Links(lanes, share)
        planning += network.schedule.stages(links)
        if faults.offline.active:
            attendance.append(faults.offline.stage(links, away).undivided())
            planning.append(links.cut(is_away, away, replicates))
        planning.append(links.count())  # a message that is lost was still paid for
        if faults.lossy and (share["conserve"] or not faults.delayed):
            planning.append(faults.loss.stage(links))
        if border:
            flags = {"speaks": border.speaks, "hears": border.hears}
            planning.append(links.stage(mark_traffic, peer_of=border.peer_of, peers=len(border.peers), **flags))
            planning[-1].undivided()
        if faults.delayed:
            mixing = [delayed_mixing(links, faults, away, messages, mixed)]
        else:
            mixing = [varying_mixing(links, messages, mixed)]
    if faults.offline.active or faults.slow.active:
        idle = np.zeros((len(lanes.members), replicates), np.uint8)
        attendance.append(faults.slow.stage(lanes, share["slow"], away, idle))
    return Gossip(attendance, planning, mixing, away if faults.offline.active else None, idle)
