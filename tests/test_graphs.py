import networkx as nx
import numpy as np
import pytest
from rounds import metropolis

from gossiplab.network.errors import InputError
from gossiplab.network.graphs import GraphKind
from gossiplab.network.topology import Network

FAMILIES = [
    *["complete", "ring", "path", "star", "grid", "torus", "hypercube", "exponential"],
    {"kind": "clusters", "count": 3},
    {"kind": "erdos_renyi", "probability": 0.5},
    {"kind": "random_regular", "degree": 3},
    {"kind": "small_world", "degree": 4},
    {"kind": "random_geometric", "radius": 0.7},
]


def edges(graph, agents, seed=0):
    return set(map(tuple, GraphKind.model_validate(graph).build(agents, seed).edges.tolist()))


def weights(agents=None, **network):
    network = Network.model_validate(network)
    return network.build(agents or network.size(), 0).weights


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        ("complete", nx.complete_graph(7)),
        ("ring", nx.cycle_graph(7)),
        ("path", nx.path_graph(7)),
        ("star", nx.star_graph(6)),
        ("grid", nx.grid_2d_graph(3, 4)),
        ({"kind": "torus", "rows": 4}, nx.grid_2d_graph(4, 5, periodic=True)),
        ("hypercube", nx.hypercube_graph(4)),
        ("exponential", nx.circulant_graph(11, [1, 2, 4, 8])),
    ],
)
def test_a_family_has_the_edges_that_networkx_gives_it(graph, expected):
    numbered = nx.convert_node_labels_to_integers(expected, ordering="sorted")
    assert edges(graph, len(expected)) == {tuple(sorted(edge)) for edge in numbered.edges}


def test_clusters_put_the_larger_cliques_first_and_join_them_in_a_ring():
    cliques = {(0, 1), (0, 2), (1, 2), (3, 4), (5, 6)}
    assert edges({"kind": "clusters", "count": 3}, 7) == cliques | {(2, 3), (4, 5), (0, 6)}


@pytest.mark.parametrize("graph", FAMILIES[-4:], ids=str)
def test_a_random_graph_follows_the_seed(graph):
    assert edges(graph, 20, seed=1) == edges(graph, 20, seed=1) != edges(graph, 20, seed=2)


@pytest.mark.parametrize(
    "rule", ["metropolis", "max_degree", "laplacian", {"kind": "metropolis", "lazy": 0.3}], ids=str
)
@pytest.mark.parametrize("graph", FAMILIES, ids=str)
def test_every_graph_and_rule_is_symmetric_and_doubly_stochastic_from_1_to_12_agents(graph, rule):
    built = 0
    for agents in range(1, 13):
        try:
            result = weights(agents, graph=graph, weights=rule)
        except InputError:  # such as a hypercube of three
            continue
        matrix, built = result.matrix.toarray(), built + 1
        assert (matrix >= 0).all() and (matrix == matrix.T).all()
        np.testing.assert_allclose(matrix.sum(axis=0), 1, atol=1e-14)
        np.testing.assert_allclose(result @ np.eye(agents), matrix, atol=1e-14)
        assert agents == 1 or np.linalg.eigvalsh(matrix)[-2] < 1 - 1e-9
    assert built >= 4


def test_the_rules_give_their_formulas_and_ignore_loops_and_repeats():
    pairs = [[0, 1], [0, 2], [0, 3], [3, 4]]
    graph = {"kind": "edges", "edges": [*pairs, [1, 0], [2, 2]]}
    laplacian = nx.laplacian_matrix(nx.Graph(pairs)).toarray()
    for rule, expected in [
        ("metropolis", metropolis(5, pairs)),
        ({"kind": "metropolis", "lazy": 0.75}, 0.75 * np.eye(5) + 0.25 * metropolis(5, pairs)),
        ("max_degree", np.eye(5) - laplacian / 4),
        ({"kind": "laplacian", "t": 0.1}, np.eye(5) - 0.1 * laplacian),
    ]:
        np.testing.assert_allclose(weights(graph=graph, weights=rule).matrix.toarray(), expected, atol=1e-15)


def test_on_a_directed_graph_each_sender_splits_its_mass_evenly():
    graph = {"kind": "edges", "edges": [[0, 1], [1, 2], [2, 0], [0, 2]], "directed": True}
    expected = [[1 / 3, 0, 1 / 2], [1 / 3, 1 / 2, 0], [1 / 3, 1 / 2, 1 / 2]]
    np.testing.assert_allclose(weights(graph=graph).matrix.toarray(), expected, atol=1e-15)


def test_a_complete_graph_of_a_million_is_never_listed():
    result = weights(10**6, graph="complete")
    assert result.uniform == 1e-6 and "edges" not in vars(result.graph)
