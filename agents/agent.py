"""The agent: one coroutine, which steps a group of one or more agents and learns of others only through messages."""

from ..network.neighbours import Neighbours
from .group import Group


async def run_rounds(group: Group, neighbours: Neighbours | None, start: int, stop: int) -> None:
    """Run the rounds `start` to `stop - 1`."""
    if neighbours is None:  # no edge leaves the group, so the same stages run in one compiled call
        return await group.advance(start, stop)
    for round in range(start, stop):
        await group.step(round)
        if group.exchanges_in(round):
            await neighbours.exchange(round)
        await group.mix(round)
    neighbours.settle()
