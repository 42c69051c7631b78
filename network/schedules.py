"""Which edges exist in each round."""

from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from .errors import InputError
from .graphs import Exponential, Graph, agent_pairs, require_regular
from .intrinsics import below
from .links import Links, Rows, Share, edge_chance
from .randomness import Bits, draw, fold, moment
from .settings import Choice, Count, InputFile, Numbers, Probability
from .stages import Pointer, Stage, piece
from .tables import read_whole_columns
from .weights import WeightRule

KEY = "network.schedule"
LONGEST_TRACE = 10**7 + 1
LARGEST_FRESH_DEGREE = 16


class Cycle(NamedTuple):
    """A list of graphs, each with weights of its own: the edge `pairs[i]` belongs to graph number `phases[i]`."""

    length: int
    phases: np.ndarray
    pairs: np.ndarray

    def rows(self, graph: Graph, rule: WeightRule) -> Rows:
        """The links of all the graphs, in which agent k of graph p is called p × agents + k."""
        size = graph.size
        names, ends = np.unique(self.phases[:, None] * size + self.pairs, return_inverse=True)
        senders, receivers = Graph(len(names), ends, graph.directed).edges.T
        if not graph.directed:
            senders, receivers = np.concatenate([senders, receivers]), np.concatenate([receivers, senders])
        degrees = np.bincount(senders, minlength=len(names))
        largest = np.zeros(self.length, np.int64)
        np.maximum.at(largest, names // size, degrees)
        values = rule.from_degrees(
            degrees[senders], degrees[receivers], largest[names[senders] // size], graph.directed
        )
        rows = Rows.of(receivers, senders, values)
        return rows._replace(agents=names[rows.agents], neighbours=names[rows.neighbours] % size)


class Schedule(Choice):
    replans: ClassVar[bool] = False  # the weight rule is applied to each round's graph

    def size(self) -> int | None:
        """The least number of agents that the schedule names."""
        return None

    def union(self, base: Graph) -> Graph | None:
        """Every edge that can appear, where the schedule implies the graph."""
        return None

    def cycle(self, graph: Graph) -> Cycle | None:
        return None

    @property
    def static(self) -> bool:
        return False

    def stages(self, links: Links) -> list[Stage]:
        return [links.base()]


class Static(Schedule):
    kind = "static"

    @property
    def static(self) -> bool:
        return True


class Dropout(Schedule):
    """Each edge is missing with the given probability, independently in each round."""

    kind = "dropout"
    probability: Probability

    @property
    def static(self) -> bool:
        return self.probability == 0

    def union(self, base: Graph) -> Graph | None:
        return Graph(base.size, []) if self.probability == 1 else None

    def stages(self, links: Links) -> list[Stage]:
        return [links.base(), links.cut(_drops, links.lanes.link_keys("dropout"), self.probability)]


@piece
def _drops(settings: Any, when: Bits, ids: Pointer, row: int, slot: int, replicate: int, _: int) -> tuple[bool, bool]:
    keys, probability = settings
    missing = edge_chance(keys[replicate], when, ids[row], ids[slot]) < probability
    return missing, missing


class Bursts(Schedule):
    """Each edge is an on/off Markov chain, started from its stationary law."""

    kind = "bursts"
    failure: Probability
    recovery: Probability

    def union(self, base: Graph) -> Graph | None:
        return Graph(base.size, []) if self.recovery == 0 else None

    def stages(self, links: Links) -> list[Stage]:
        unset = np.full(links.arguments["slots"].shape, 2, np.uint8)
        down = links.lanes.keep("link_down", unset, counts=np.diff(links.share["room"]))
        chances = np.array([self.failure, 1 - self.recovery, self.failure / (self.failure + self.recovery or 1)])
        return [links.base(), links.cut(_bursts, links.lanes.link_keys("bursts"), chances, down)]


@piece
def _bursts(
    settings: Any, when: Bits, ids: Pointer, row: int, slot: int, replicate: int, place: int
) -> tuple[bool, bool]:
    keys, chances, down = settings
    missing = edge_chance(keys[replicate], when, ids[row], ids[slot]) < chances[down[place]]
    down[place] = missing
    return missing, missing


class Planned(Schedule):
    """Each round takes one graph of a cycle, in turn or at random."""

    replans = True

    @property
    def random(self) -> bool:
        return False

    def stages(self, links: Links) -> list[Stage]:
        keys = links.lanes.link_keys("phase")
        return [links.stage(_plan, keys=keys, random=self.random, cycle=tuple(links.share["cycle"])).undivided()]


def _plan(
    round: int, first: int, last: int, replicates: int, every: int, bounds: Pointer, counts: Pointer, own: Pointer,
    slots: Pointer, taken: Pointer, given: Pointer, keys: Pointer, random: int, cycle: Any,
) -> None:  # fmt: skip
    length, starts, rows, neighbours, inbound, outbound = cycle
    exchange = round // every
    for cell in range(first * replicates, last * replicates):
        counts[cell], own[cell] = 0, 1.0
    for replicate in range(replicates):
        phase = below(draw(keys[replicate], moment(exchange)), length) if random else exchange % length
        for item in range(starts[phase], starts[phase + 1]):
            cell = rows[item] * replicates + replicate
            place = (bounds[rows[item]] + counts[cell]) * replicates + replicate
            slots[place], taken[place], given[place] = neighbours[item], inbound[item], outbound[item]
            own[cell] = max(own[cell] - outbound[item], 0.0)
            counts[cell] += 1


class Listed(Planned):
    """A cycle that the user wrote out."""

    @cached_property
    def listed(self) -> Cycle:
        raise NotImplementedError

    def size(self) -> int:
        return int(self.listed.pairs.max(initial=0)) + 1

    def union(self, base: Graph) -> Graph:
        return Graph(base.size, self.cycle(base).pairs)

    def cycle(self, graph: Graph) -> Cycle:
        return self.listed._replace(pairs=graph.positions(self.listed.pairs, "an edge", KEY))


class Sequence(Listed):
    kind = "sequence"
    edges: list[Numbers]

    @cached_property
    def listed(self) -> Cycle:
        if not self.edges:
            raise InputError("`edges` is empty; give a list of edges for each round, as in [[[0, 1]], [[1, 2]]]", KEY)
        graphs = [agent_pairs(edges, KEY) for edges in self.edges]
        phases = np.repeat(np.arange(len(graphs)), [len(pairs) for pairs in graphs])
        return Cycle(len(graphs), phases, np.concatenate(graphs))


class Trace(Listed):
    """A table with the columns round, u and v. It starts again after its last round."""

    kind = "trace"
    path: InputFile

    @cached_property
    def listed(self) -> Cycle:
        table = read_whole_columns(self.path, ["round", "u", "v"])
        length = int(table[:, 0].max(initial=0)) + 1
        if length > LONGEST_TRACE:
            raise InputError(f"{self.path} reaches round {length - 1:,}; number its rounds from 0 to at most 10⁷", KEY)
        return Cycle(length, table[:, 0], table[:, 1:])


def _undirected_edges(graph: Graph, kind: str) -> np.ndarray:
    if graph.directed:
        raise InputError(f"`{kind}` pairs agents that talk both ways; use an undirected graph", KEY)
    return graph.edges


class Matchings(Planned):
    """One colour of a greedy edge colouring in each round."""

    kind = "matchings"
    order: Literal["cyclic", "random"] = "cyclic"

    @property
    def random(self) -> bool:
        return self.order == "random"

    def cycle(self, graph: Graph) -> Cycle:
        edges = _undirected_edges(graph, self.kind)
        used, colours = [0] * graph.size, []
        for start, end in edges.tolist():
            busy = used[start] | used[end]
            lowest_free = ~busy & (busy + 1)
            used[start] |= lowest_free
            used[end] |= lowest_free
            colours.append(lowest_free.bit_length() - 1)
        return Cycle(max(colours, default=0) + 1, np.array(colours, np.int64), edges)


class Pairwise(Planned):
    """One edge in each round, drawn uniformly."""

    kind = "pairwise"

    @property
    def random(self) -> bool:
        return True

    def cycle(self, graph: Graph) -> Cycle:
        edges = _undirected_edges(graph, self.kind)
        return Cycle(max(len(edges), 1), np.arange(len(edges)), edges)


class OnePeerExponential(Planned):
    """Agent k sends to k + 1 in one round, to k + 2 in the next, then to k + 4, and so on."""

    kind = "one_peer_exponential"

    def union(self, base: Graph) -> Graph:
        return Exponential(directed=True).build(base.size, 0)

    def cycle(self, graph: Graph) -> Cycle:
        hops = (graph.edges[:, 1] - graph.edges[:, 0]) % graph.size
        return Cycle(max((graph.size - 1).bit_length(), 1), np.frexp(hops)[1].astype(np.int64) - 1, graph.edges)


class FreshRegular(Schedule):
    """A new random regular graph in each round, by pairing stubs (Steger and Wormald, 1999)."""

    kind = "random_regular"
    replans = True
    degree: Count = 3

    def union(self, base: Graph) -> Graph:
        require_regular(base.size, self.degree, KEY)
        if self.degree > LARGEST_FRESH_DEGREE:
            raise InputError(f"`degree` can be at most {LARGEST_FRESH_DEGREE} here; for more, use `dropout`", KEY)
        return Graph(base.size)

    def stages(self, links: Links) -> list[Stage]:
        share: Share = links.share
        agents, weight = len(share["ids"]), share["fresh_weight"]
        links.arguments["counts"][:] = self.degree
        uniform = (
            np.full(len(links.lanes.members), 1 - self.degree * weight),
            *np.full((2, share["room"][-1]), weight),
        )
        work = tuple(np.zeros((3, agents * self.degree), np.int64))
        pairing = links.stage(
            _pair, keys=links.lanes.link_keys("regular"), agents=agents, degree=self.degree, work=work,
            slot_of=np.argsort(share["ids"]),
        )  # fmt: skip
        return [pairing.undivided(), links.reset(*uniform)]


def _pair(
    round: int, first: int, last: int, replicates: int, every: int, ids: Pointer, slots: Pointer, keys: Pointer,
    agents: int, degree: int, work: Any, slot_of: Pointer,
) -> None:  # fmt: skip
    """Every group draws the whole graph, and keeps its own members' part."""
    stubs, filled, neighbours = work
    for replicate in range(replicates):
        key, attempt = draw(keys[replicate], moment(round // every)), 0
        left, misses = -1, 0
        while left != 0:
            if left < 0 or misses > 8 * left + 16:  # what is left can hardly be paired: start again
                left, misses = agents * degree, 0
                for agent in range(agents):
                    filled[agent] = 0
                    for stub in range(agent * degree, (agent + 1) * degree):
                        stubs[stub] = agent
            one, other = below(fold(key, attempt), left), below(fold(key, attempt + 1), left)
            attempt += 2
            start, end = stubs[one], stubs[other]
            clash = start == end
            for known in range(start * degree, start * degree + filled[start]):
                clash |= neighbours[known] == end
            misses = misses + 1 if clash else 0
            if not clash:
                neighbours[start * degree + filled[start]], neighbours[end * degree + filled[end]] = end, start
                filled[start] += 1
                filled[end] += 1
                stubs[max(one, other)] = stubs[left - 1]
                stubs[min(one, other)] = stubs[left - 2]
                left -= 2
        for row in range(first, last):
            for link in range(degree):
                slots[(row * degree + link) * replicates + replicate] = slot_of[neighbours[ids[row] * degree + link]]
