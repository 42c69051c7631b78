import itertools

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rounds import flat_problem, matrices, metropolis
from scipy import stats

PAIRS = [[0, 1], [0, 2], [0, 3], [3, 4], [4, 5], [1, 2]]
GRAPH = {"kind": "edges", "edges": PAIRS}
BASE = metropolis(6, PAIRS)
OFF_DIAGONAL = ~np.eye(6, dtype=bool)
SCHEDULES = [
    "static",
    {"kind": "dropout", "probability": 0.4},
    {"kind": "bursts", "failure": 0.2, "recovery": 0.3},
    "matchings",
    {"kind": "matchings", "order": "random"},
    "pairwise",
    {"kind": "random_regular", "degree": 3},
    {"kind": "sequence", "edges": [PAIRS[:4], [], PAIRS[3:]]},
]


def edges_on(rounds):
    """Of the shape (round, replicate, edge)."""
    return rounds[..., *np.transpose(PAIRS)] > 0


@settings(max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(
    schedule=st.sampled_from(SCHEDULES),
    graph=st.sampled_from([GRAPH, "ring", "star", "complete"]),
    rule=st.sampled_from(["metropolis", "max_degree", "laplacian"]),
    lazy=st.floats(0, 0.9),
    offline=st.sampled_from([0.0, 0.3]),
    every=st.integers(1, 3),
    seed=st.integers(0, 2**40),
)
def test_every_round_is_symmetric_and_doubly_stochastic(tmp_path, schedule, graph, rule, lazy, offline, every, seed):
    network = {"schedule": schedule, "weights": {"kind": rule, "lazy": lazy}, "faults": {"offline": offline}}
    network |= {"every": every} | ({} if schedule in SCHEDULES[-2:] else {"graph": graph})
    rounds = matrices(tmp_path, network, 12, replicates=3, seed=seed)
    assert (rounds >= -1e-15).all()
    np.testing.assert_allclose(rounds, rounds.mT, atol=1e-15)
    np.testing.assert_allclose(rounds.sum(axis=-1), 1, atol=1e-14)


@pytest.mark.parametrize("schedule", [*SCHEDULES, "one_peer_exponential"], ids=str)
def test_with_no_gradient_every_schedule_keeps_the_mean_and_reaches_it(go, tmp_path, schedule):
    start = np.arange(36.0).reshape(6, 6)
    network = {"schedule": schedule} | ({"graph": GRAPH} if schedule in SCHEDULES[:-2] else {})
    algorithm = {"step": 1.0, "start": start}
    scenario = {"rounds": 3000, "network": network, "problem": flat_problem(tmp_path, 6, 6), "algorithm": algorithm}
    np.testing.assert_allclose(go(scenario, {"record.points": 2}).final["step"][0], [start.mean(axis=0)] * 6, atol=1e-9)


def test_dropout_keeps_the_base_weights_and_drops_edges_independently(tmp_path):
    rounds = matrices(tmp_path, {"graph": GRAPH, "schedule": SCHEDULES[1]}, 500, replicates=4)
    assert ((rounds == BASE) | (rounds == 0))[..., OFF_DIAGONAL].all()
    on = edges_on(rounds).reshape(500, -1)
    assert abs(on.mean() - 0.6) < 4 * np.sqrt(0.24 / on.size)
    pairs = np.corrcoef(np.hstack([on[1:], on[:-1]]).T)[np.triu_indices(48, 1)]
    assert np.abs(pairs).max() < 4.5 / np.sqrt(500)


def test_bursts_follow_their_chain_from_its_stationary_law(tmp_path):
    on = edges_on(matrices(tmp_path, {"graph": GRAPH, "schedule": SCHEDULES[2]}, 30, replicates=300))
    for observed, chance in (on[0], 0.6), (~on[1:][on[:-1]], 0.2), (on[1:][~on[:-1]], 0.3):
        assert abs(observed.mean() - chance) < 4 * np.sqrt(chance * (1 - chance) / observed.size)


def test_matchings_cover_each_edge_once_in_a_cycle_with_the_weight_of_a_pair(tmp_path):
    rounds = matrices(tmp_path, {"graph": GRAPH, "schedule": "matchings"}, 6)[:, 0]
    assert set(rounds.ravel()) == {0, 0.5, 1}
    assert (edges_on(rounds[:3]).sum(axis=0) == 1).all() and np.array_equal(rounds[:3], rounds[3:])


def test_pairwise_gossip_averages_one_uniform_edge(tmp_path):
    on = edges_on(matrices(tmp_path, {"graph": GRAPH, "schedule": "pairwise"}, 200, replicates=20))
    assert (on.sum(axis=-1) == 1).all() and stats.chisquare(on.sum(axis=(0, 1))).pvalue > 1e-3


def test_fresh_regular_graphs_are_regular_and_favour_no_edge(tmp_path):
    rounds = matrices(tmp_path, {"schedule": SCHEDULES[-2]}, 200, replicates=10)
    assert ((rounds == 0.25).sum(axis=-1) == 4).all()
    assert np.abs((rounds > 0).mean(axis=(0, 1))[OFF_DIAGONAL] - 0.6).max() < 4 * np.sqrt(0.24 / 2000)
    assert len(np.unique(rounds.reshape(2000, -1), axis=0)) == 70  # all the labelled cubic graphs on six nodes


def test_a_trace_is_its_sequence_and_advances_once_for_each_exchange(tmp_path):
    lines = [f"{round},{u},{v}" for round, edges in enumerate(SCHEDULES[-1]["edges"]) for u, v in edges]
    (tmp_path / "trace.csv").write_text("\n".join(["round,u,v", *lines]))
    rounds = matrices(tmp_path, {"schedule": {"kind": "trace", "path": tmp_path / "trace.csv"}, "every": 2}, 12)[:, 0]
    expected = itertools.cycle(metropolis(6, edges) for edges in SCHEDULES[-1]["edges"])
    np.testing.assert_allclose(rounds, [next(expected) if t % 2 else np.eye(6) for t in range(12)], atol=1e-15)


def test_one_peer_exponential_averages_exactly_after_log_m_rounds(tmp_path):
    rounds = matrices(tmp_path, {"schedule": "one_peer_exponential"}, 3, agents=8)[:, 0]
    np.testing.assert_array_equal(rounds[1], (np.eye(8) + np.roll(np.eye(8), 2, axis=0)) / 2)
    np.testing.assert_array_equal(rounds[2] @ rounds[1] @ rounds[0], np.full((8, 8), 1 / 8))


def test_chains_share_their_edges_and_an_edge_that_is_off_carries_no_message(go, tmp_path):
    network = {"graph": GRAPH, "schedule": {"kind": "dropout", "probability": 0.7}}
    on = edges_on(matrices(tmp_path, network, 40, replicates=2))
    algorithm = {"step": 1.0, "start": np.eye(6), "richardson_romberg": {"samples": "independent"}}
    scenario = {"rounds": 40, "replicates": 2, "problem": flat_problem(tmp_path, 6, 6), "algorithm": algorithm}
    result = go(scenario | {"network": network}, group_size=1)
    assert np.array_equal(result.final["step"], result.final["step/2"])
    assert not np.array_equal(*result.final["step"])
    assert result.manifest["socket_messages"] == 2 * on.any(axis=1).sum()
    assert result.metrics.filter(series="step", round=40)["messages"].to_list() == (2 * on.sum(axis=(0, 2))).tolist()
    logged = [event["active_edges"] for event in result.events if "active_edges" in event]
    assert logged == on.sum(axis=2).mean(axis=1).tolist()
