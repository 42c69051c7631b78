"""The network's part of a round, as stages: choose W_t before the exchange, and mix after it."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .delays import delayed_mixing
from .faults import is_away
from .intrinsics import at
from .lanes import Lanes, offsets
from .links import Links, Share, mark_traffic
from .mixing import Channel, fixed_mixing, varying_mixing
from .stages import Pointer, Stage, copy
from .topology import Network


class Border:
    """The rows that a group trades with its peers, the other groups. Each peer gets one message a round, or none."""

    def __init__(self, share: Share, channels: tuple[Channel, ...]) -> None:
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
        row_size = sum(channel.messages[:, 0].size for channel in channels)
        outbox, inbox = np.zeros((len(rows), row_size)), np.zeros((len(peer_of), row_size))
        views = {part.start: outbox[part].data.cast("B") for part in parts}
        self.outgoing = [views[part.start] for part in parts]
        self.incoming = [part.data.cast("B") for part in np.split(inbox, np.cumsum(heard)[:-1])]
        chains, height, replicates, _ = channels[0].messages.shape
        layout = {"channels": channels, "chains": chains, "height": height, "replicates": replicates}
        outside = np.arange(members, height)
        self.pack = Stage(_ferry, **layout, rows=rows, count=len(rows), box=outbox, inward=False).undivided()
        self.unpack = Stage(_ferry, **layout, rows=outside, count=len(outside), box=inbox, inward=True).undivided()


def _ferry(
    _: int, _first: int, _last: int, channels: Any, chains: int, height: int, replicates: int, rows: Pointer,
    count: int, box: Pointer, inward: int,
) -> None:  # fmt: skip
    for item in range(count):
        for messages, _mixed, width in channels:
            span = replicates * width
            for chain in range(chains):
                inner = at(messages, (chain * height + rows[item]) * span)
                copy(box if inward else inner, inner if inward else box, span)
                box = at(box, span)


class Gossip(NamedTuple):
    attendance: list[Stage]  # in every round: who is offline or idle
    planning: list[Stage]  # before an exchange
    mixing: list[Stage]  # after it
    away: np.ndarray | None  # (slot, replicate), where agents go offline
    idle: np.ndarray | None  # (member, replicate), where agents skip steps


def gossip(
    network: Network, lanes: Lanes, share: Share, channels: tuple[Channel, ...], border: Border | None
) -> Gossip:
    faults, replicates = network.faults, len(lanes.replicates)
    away = np.zeros((len(share["ids"]), replicates), np.uint8)
    attendance, planning, idle = [], [], None
    if network.fixed:
        mixing = [stage for channel in channels for stage in fixed_mixing(share, channel)]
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
            mixing = [delayed_mixing(links, faults, away, channels)]
        else:
            mixing = [varying_mixing(links, channel) for channel in channels]
    if faults.offline.active or faults.slow.active:
        idle = np.zeros((len(lanes.members), replicates), np.uint8)
        attendance.append(faults.slow.stage(lanes, share["slow"], away, idle))
    return Gossip(attendance, planning, mixing, away if faults.offline.active else None, idle)
