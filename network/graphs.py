"""Graphs as arrays of edges, and the families that a scenario can choose."""

import math
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from .blame import blaming
from .errors import InputError
from .graph_files import MARKUP, from_networkx, read_graph
from .machine import require_memory
from .randomness import generator
from .settings import Choice, Count, InputFile, Numbers, Positive, Probability
from .text_files import format_suffix

KEY = "network.graph"
_BYTES_PER_EDGE = 200  # at the peak of building W


def require_edges(count: float) -> None:
    require_memory(count * _BYTES_PER_EDGE, f"a graph of {count:,.0f} edges", "use fewer agents or edges", KEY)


class Graph:
    """Agents 0 … size − 1. Self-loops are dropped and repeated edges count once. A directed edge is (from, to)."""

    def __init__(self, size: int, pairs: Any = None, directed: bool = False, names: list[str] | None = None) -> None:
        """Without `pairs` the graph is complete, and its edges are listed only if something asks for them."""
        self.size, self.directed, self.names = size, directed, names
        self.edge_count = size * (size - 1) // 2
        if pairs is not None:
            pairs = np.asarray(pairs, np.int64).reshape(-1, 2)
            start, end = pairs[pairs[:, 0] != pairs[:, 1]].T
            if not directed:
                start, end = np.minimum(start, end), np.maximum(start, end)
            codes = np.sort(start * size + end)
            self.edges = np.column_stack(np.divmod(codes[np.diff(codes, prepend=-1) != 0], size))
            self.edge_count = len(self.edges)

    @cached_property
    def edges(self) -> np.ndarray:
        require_edges(self.edge_count)
        return np.column_stack(np.triu_indices(self.size, 1))

    @property
    def complete(self) -> bool:
        return not self.directed and self.edge_count == self.size * (self.size - 1) // 2

    def adjacency(self) -> sparse.csr_array:
        return sparse.csr_array((np.ones(self.edge_count), tuple(self.edges.T)), shape=(self.size, self.size))

    def components(self) -> np.ndarray:
        """A label for each agent, equal for those that can reach each other both ways."""
        if self.complete:
            return np.zeros(self.size, np.int64)
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.adjacency(), directed=self.directed, connection="strong")[1]

    def largest_component(self) -> "Graph":
        """Of equal ones, that with the first agent."""
        labels = self.components()
        kept = labels == labels[np.bincount(labels)[labels].argmax()]
        names = self.names and [self.names[agent] for agent in np.flatnonzero(kept)]
        return Graph(
            int(kept.sum()), (np.cumsum(kept) - 1)[self.edges[kept[self.edges].all(axis=1)]], self.directed, names
        )

    def positions(self, agents: np.ndarray, what: str, key: str | None = None) -> np.ndarray:
        """Where the graph calls its nodes by whole numbers, a user who writes 3 means that node, and not the fourth."""
        numbered = self.names and all(name.isdecimal() and len(name) < 19 for name in self.names)
        known = np.array(list(map(int, self.names or ()))) if numbered else np.arange(self.size)
        order = np.argsort(known)
        found = order[np.searchsorted(known[order], agents).clip(max=self.size - 1)]
        for agent in agents[known[found] != agents]:
            span = f"{known.min()} to {known.max()}"
            raise InputError(f"{what} names agent {agent}, but the graph has none; its agents go from {span}", key)
        return found

    def require_connected(self, what: str, mend: str, key: str) -> None:
        labels = self.components()
        if labels.any():
            other = int(np.flatnonzero(labels != labels[0])[0])
            first, second = (self.names[0], self.names[other]) if self.names else (0, other)
            raise InputError(
                f"{what} is disconnected: it has {labels.max() + 1} parts, the largest of {np.bincount(labels).max()} "
                f"agents, and agents {first} and {second} cannot reach each other"
                f"{' both ways' if self.directed else ''}; {mend}",
                key,
            )


class GraphKind(Choice):
    mend: ClassVar[str] = "add edges that join the parts"

    @classmethod
    def expand(cls, value: Any) -> Any:
        if (networkx := sys.modules.get("networkx")) and isinstance(value, networkx.Graph):
            names, pairs, directed = from_networkx(value)
            return {"kind": "edges", "edges": pairs, "directed": directed, "names": names}
        return super().expand(value)

    def size(self) -> int | None:
        """The number of agents, where the graph decides it."""
        return None

    def build(self, agents: int, seed: int) -> Graph:
        raise NotImplementedError


def _circulant(agents: int, hops: Any, directed: bool = False) -> Graph:
    require_edges(agents * len(hops))
    start = np.repeat(np.arange(agents), len(hops))
    return Graph(agents, np.column_stack([start, (start + np.tile(hops, agents)) % agents]), directed)


class Complete(GraphKind):
    kind = "complete"

    def build(self, agents: int, seed: int) -> Graph:
        return Graph(agents)


class Ring(GraphKind):
    kind = "ring"
    directed: bool = False

    def build(self, agents: int, seed: int) -> Graph:
        return _circulant(agents, [1], self.directed)


class Exponential(GraphKind):
    """Agent k is joined to k + 1, k + 2, k + 4, …"""

    kind = "exponential"
    directed: bool = False

    def build(self, agents: int, seed: int) -> Graph:
        return _circulant(agents, 2 ** np.arange((agents - 1).bit_length()), self.directed)


class Line(GraphKind):
    kind = "path"

    def build(self, agents: int, seed: int) -> Graph:
        return Graph(agents, np.arange(agents - 1)[:, None] + [0, 1])


class Star(GraphKind):
    kind = "star"

    def build(self, agents: int, seed: int) -> Graph:
        return Graph(agents, np.arange(agents)[:, None] * [0, 1])


class Clusters(GraphKind):
    """Cliques of consecutive agents, the larger first. The last agent of each is joined to the first of the next."""

    kind = "clusters"
    count: Count = 4

    def build(self, agents: int, seed: int) -> Graph:
        if self.count > agents:
            raise InputError(f"{agents} agents cannot form {self.count} clusters; lower `count`", KEY)
        require_edges(agents**2 / self.count / 2)
        size, larger = divmod(agents, self.count)
        starts = np.arange(self.count) * size + np.minimum(np.arange(self.count), larger)
        pairs = [np.column_stack([(starts - 1) % agents, starts])]
        for firsts, members in (starts[:larger], size + 1), (starts[larger:], size):
            pairs.append((firsts[:, None, None] + np.column_stack(np.triu_indices(members, 1))).reshape(-1, 2))
        return Graph(agents, np.concatenate(pairs))


class Grid(GraphKind):
    """Numbered row by row. Without `rows` it is as square as the number of agents allows."""

    kind = "grid"
    wraps: ClassVar[bool] = False
    rows: Count | None = None

    def build(self, agents: int, seed: int) -> Graph:
        rows = self.rows or max(count for count in range(1, math.isqrt(agents) + 1) if agents % count == 0)
        if agents % rows:
            raise InputError(f"{agents} agents do not fill {rows} rows; make `agents` a multiple of `rows`", KEY)
        ids = np.arange(agents).reshape(rows, -1)
        end = None if self.wraps else -1
        pairs = [np.stack([side, np.roll(side, -1, 0)], -1)[:end].reshape(-1, 2) for side in (ids, ids.T)]
        return Graph(agents, np.concatenate(pairs))


class Torus(Grid):
    kind = "torus"
    wraps = True


class Hypercube(GraphKind):
    kind = "hypercube"

    def build(self, agents: int, seed: int) -> Graph:
        axes = agents.bit_length() - 1
        if agents != 2**axes:
            raise InputError(f"a hypercube needs a power of two, not {agents} agents; use {2**axes}", KEY)
        require_edges(agents * axes)
        start = np.repeat(np.arange(agents), axes)
        return Graph(agents, np.column_stack([start, start ^ np.tile(2 ** np.arange(axes), agents)]))


def _first_connected(agents: int, seed: int, edges: float, sample: Callable[[Any, int], Any]) -> Graph:
    """A random family conditioned on being connected. If no attempt is, the caller refuses the last."""
    import networkx

    require_edges(3 * edges)
    seeds = generator(seed, "graph").integers(2**31, size=int(np.clip(2e5 / (agents + edges), 2, 100)))
    graph = Graph(agents, [])
    for attempt in seeds:
        drawn = sample(networkx, int(attempt))
        graph = Graph(agents, list(drawn.edges()), drawn.is_directed())
        if not graph.components().any():
            break
    return graph


def require_regular(agents: int, degree: int, key: str) -> None:
    if degree >= agents or agents * degree % 2:
        raise InputError(
            f"no graph on {agents} agents gives each {degree} neighbours; "
            "`degree` must be below `agents`, and one of the two even",
            key,
        )


class ErdosRenyi(GraphKind):
    kind = "erdos_renyi"
    mend = "raise `probability`"
    probability: Probability
    directed: bool = False

    def build(self, agents: int, seed: int) -> Graph:
        def sample(networkx: Any, seed: int) -> Any:
            return networkx.fast_gnp_random_graph(agents, max(self.probability, 1e-15), seed, self.directed)

        return _first_connected(agents, seed, self.probability * agents**2 / 2, sample)


class RandomRegular(GraphKind):
    kind = "random_regular"
    mend = "raise `degree`"
    degree: Count = 3

    def build(self, agents: int, seed: int) -> Graph:
        require_regular(agents, self.degree, KEY)

        def sample(networkx: Any, seed: int) -> Any:
            if 2 * self.degree > agents:  # pairing stubs rarely succeeds on a dense graph
                return networkx.complement(networkx.random_regular_graph(agents - 1 - self.degree, agents, seed))
            return networkx.random_regular_graph(self.degree, agents, seed)

        return _first_connected(agents, seed, agents * self.degree / 2, sample)


class SmallWorld(GraphKind):
    """Watts and Strogatz: a ring with `degree` neighbours each, whose edges are rewired at random."""

    kind = "small_world"
    mend = "raise `degree`"
    degree: Count = 4
    rewiring: Probability = 0.1

    def build(self, agents: int, seed: int) -> Graph:
        if self.degree % 2 or self.degree >= agents:
            raise InputError(f"`degree` must be even and below the {agents} agents", KEY)

        def sample(networkx: Any, seed: int) -> Any:
            return networkx.watts_strogatz_graph(agents, self.degree, self.rewiring, seed)

        return _first_connected(agents, seed, agents * self.degree / 2, sample)


class RandomGeometric(GraphKind):
    """Points in the unit square, joined when within `radius`."""

    kind = "random_geometric"
    mend = "raise `radius`"
    radius: Positive

    def build(self, agents: int, seed: int) -> Graph:
        def sample(networkx: Any, seed: int) -> Any:
            return networkx.random_geometric_graph(agents, self.radius, seed=seed)

        return _first_connected(agents, seed, min(1, math.pi * self.radius**2) * agents**2 / 2, sample)


def agent_pairs(values: np.ndarray, key: str) -> np.ndarray:
    """A user's list of edges, checked."""
    if values.size and (values.ndim != 2 or values.shape[1] != 2 or (values % 1).any() or values.min() < 0):
        raise InputError("edges should be pairs of agent numbers from 0 up, as in [[0, 1], [1, 2]]", key)
    return values.astype(np.int64).reshape(-1, 2)


class Edges(GraphKind):
    kind = "edges"
    edges: Numbers
    directed: bool = False
    names: list[str] | None = None

    def size(self) -> int:
        return len(self.names) if self.names else int(self.edges.max(initial=0)) + 1

    def build(self, agents: int, seed: int) -> Graph:
        pairs = agent_pairs(self.edges, KEY)
        if pairs.max(initial=0) >= agents:
            raise InputError(f"an edge names agent {pairs.max()} but there are {agents} `names`; add the rest", KEY)
        if self.names and len(set(self.names)) < len(self.names):
            raise InputError("`names` holds a name twice; give each agent its own", KEY)
        return Graph(agents, pairs, self.directed, self.names)


class File(GraphKind):
    kind = "file"
    mend = "set `largest_component = true` to keep only the largest"
    path: InputFile
    largest_component: bool = False
    directed: bool | None = None  # as a GraphML or GML file says; an edge list is undirected
    header: bool | None = None

    @cached_property
    def _graph(self) -> Graph:
        with blaming(KEY):
            names, pairs, directed = read_graph(self.path, self.header)
        if self.directed and not directed and format_suffix(self.path) in MARKUP:
            raise InputError(f"{self.path} holds an undirected graph; leave `directed` out", KEY)
        graph = Graph(len(names), pairs, directed if self.directed is None else self.directed, names)
        if self.largest_component:
            return graph.largest_component()
        graph.require_connected(f"the graph in {self.path}", self.mend, KEY)
        return graph

    def size(self) -> int:
        return self._graph.size

    def build(self, agents: int, seed: int) -> Graph:
        return self._graph
