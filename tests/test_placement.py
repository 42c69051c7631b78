"""Placement never changes a result: every algorithm, on every network that it admits, placed in every way."""

import asyncio
import os

import numpy as np
import pytest
from rounds import packed
from support import assert_same_bits, gossiplab

from gossiplab.analysis import load
from gossiplab.network.topology import Network
from gossiplab.orchestration import InputError, resume
from gossiplab.orchestration.interruption import Interruption
from gossiplab.orchestration.placement import Layout
from gossiplab.orchestration.progress import Progress

NOISY = {
    "seed": 3,
    "agents": 12,
    "rounds": 60,
    "replicates": 3,
    "network": {"graph": {"kind": "clusters", "count": 4}},
    "problem": {"kind": "logistic", "l2": 0.1, "data": {"kind": "gaussian", "rows": 5}},
    "algorithm": {"step": 0.05, "richardson_romberg": True, "start": "gaussian"},
    "record": {"points": 8, "random_stop": True, "tail": 0.7},
}
ALGORITHMS = [
    *(
        {"kind": kind}
        for kind in ["dsgd", "dsa", "gradient_tracking", "exact_diffusion", "extra", "push_sum", "push_diging"]
    ),
    {"kind": "dsgd", "momentum": 0.5},
    *(
        {"kind": "choco", "consensus_step": 0.3, "compressor": compressor}
        for compressor in [{"kind": "top_k", "k": 1}, {"kind": "random_k", "k": 1}, "sign", "quantise"]
    ),
]
LATE = {"kind": "random", "maximum": 3}
NETWORKS = [
    {"graph": "star"},
    {"graph": "complete", "weights": {"kind": "metropolis", "lazy": 0.2}},
    {"graph": {"kind": "erdos_renyi", "probability": 0.3, "directed": True}},
    {"graph": "torus", "every": 3},
    {"graph": "ring", "schedule": {"kind": "dropout", "probability": 0.6}},
    {"graph": "grid", "schedule": {"kind": "bursts", "failure": 0.2, "recovery": 0.2}, "every": 2},
    {"graph": "small_world", "schedule": "matchings"},
    {"graph": "complete", "schedule": "pairwise"},
    {"schedule": "random_regular"},
    {"schedule": "random_regular", "faults": {"delay": LATE}},
    {"schedule": "one_peer_exponential", "faults": {"loss": 0.2}},
    {"schedule": {"kind": "sequence", "edges": [[[k, k + 1] for k in range(start, 11, 2)] for start in (0, 1)]}},
    {"graph": "ring", "faults": {"loss": 0.3}},
    {"graph": "ring", "faults": {"delay": 2}},
    {"graph": "star", "faults": {"offline": 0.3, "slow": 0.3}},
    {"graph": "grid", "schedule": "matchings", "faults": {"loss": 0.2, "delay": LATE, "offline": 0.1, "slow": 0.2}},
]
DATA = {"kind": "gaussian", "rows": 3, "classes": 2}
MDP = {"kind": "garnet", "dimension": 2}
PROBLEMS = [
    *(
        {"kind": "logistic", "l2": 0.1, "data": DATA, "stream": stream}
        for stream in [
            "full", "sticky", "walk", {"kind": "shuffled", "batch": 2},
            {"kind": "markov", "transition": np.random.default_rng(0).dirichlet([1] * 3, (12, 3)).tolist()},
        ]
    ),
    {"kind": "least_squares", "data": {"kind": "gaussian", "rows": list(range(1, 13))}, "stream": "shuffled"},
    {"kind": "sigmoid", "data": DATA, "rotation": 30},
    {"kind": "softmax", "l2": 0.1},
    {"kind": "quadratic", "noise": 1.0},
    {"kind": "autoregressive"},
    *({"kind": "td", "mdp": MDP, "trajectory": way} for way in ["shared", "independent", "iid"]),
]  # fmt: skip


@pytest.fixture
def halfway(go, monkeypatch, tmp_path):
    """Stop a run as Ctrl-C does, once it is past round 25, and resume it on another placement."""

    def halfway(scenario, overrides, first, second):
        reached = [0]
        with monkeypatch.context() as patch:
            patch.setattr(Progress, "reach", lambda self, round: reached.append(round))
            patch.setattr(Interruption, "requested", property(lambda self: reached[-1] >= 25))
            before = set(tmp_path.iterdir())
            with pytest.raises(KeyboardInterrupt):
                go(scenario, overrides, **first)
        (folder,) = set(tmp_path.iterdir()) - before
        assert load(folder).manifest["round"] == reached[-1] < 60
        result = resume(folder, report=False, **second)
        logged = [event["round"] for event in result.events if event["event"] == "round"]
        assert len(logged) == len(set(logged)), "the run started again, and did not go on"
        return result

    return halfway


def conforms(go, halfway, overrides):
    packed = go(NOISY, overrides)
    assert packed.status == "finished" and packed.manifest["socket_messages"] == 0
    assert_same_bits(packed, halfway(NOISY, overrides, {"group_size": 1}, {"group_size": 5}))


def on(algorithm, **overrides):
    return {f"algorithm.{key}": value for key, value in algorithm.items()} | overrides


def admits(algorithm, network):
    directed = network.get("schedule") == "one_peer_exponential", "directed" in str(network)
    kind = algorithm["kind"]
    return "push" in kind or not (directed[1] or (directed[0] and kind in ("exact_diffusion", "extra", "choco")))


def pairs(rows, columns):
    """Every pair. The quick suite takes a diagonal, which has each row and each column."""
    return [
        pytest.param(
            row, column, id=f"{row}-{column}"[:150], marks=[] if (i - j) % len(rows) == 0 else pytest.mark.slow
        )
        for i, row in enumerate(rows)
        for j, column in enumerate(columns)
    ]


@pytest.mark.parametrize(("algorithm", "network"), pairs(ALGORITHMS, NETWORKS))
def test_each_algorithm_on_each_network_gives_the_same_bits_or_is_refused(go, halfway, algorithm, network):
    if admits(algorithm, network):
        conforms(go, halfway, on(algorithm, network=network))
    else:
        with pytest.raises(InputError, match="W does not suit"):
            go(NOISY, on(algorithm, network=network))


@pytest.mark.parametrize(("algorithm", "problem"), pairs(ALGORITHMS, PROBLEMS))
def test_each_algorithm_on_each_problem_and_stream_gives_the_same_bits(go, halfway, algorithm, problem):
    changes = {"step": {"kind": "inverse_sqrt", "scale": 0.05}, "richardson_romberg": {"samples": "independent"}}
    conforms(go, halfway, on(algorithm | changes, problem=problem))


@pytest.mark.parametrize("step", [pytest.param(1, marks=pytest.mark.slow), 7])
def test_every_combination_gives_the_same_bits_on_three_workers(go, step):
    cases = [on(algorithm, network=net) for algorithm in ALGORITHMS for net in NETWORKS if admits(algorithm, net)]
    cases += [on(algorithm, problem=problem) for algorithm in ALGORITHMS for problem in PROBLEMS]
    sweep = NOISY | {"sweep": {"cases": cases[:: step * step]}}
    for one, other in zip(go(sweep).runs, go(sweep, workers=3, group_size=3).runs, strict=True):
        assert other.manifest["placement"]["workers"] == 3
        assert_same_bits(one, other)


def test_a_noisy_run_is_the_same_packed_on_sockets_on_workers_again_and_restored(go, halfway):
    packed, sockets = go(NOISY), go(NOISY, group_size=1)
    assert sockets.manifest["socket_messages"] == 2 * 16 * 60
    for other in sockets, go(NOISY), halfway(NOISY, {}, {"group_size": 5, "workers": 3}, {"workers": 1}):
        assert_same_bits(packed, other)


@pytest.mark.parametrize("network", [NETWORKS[0], NETWORKS[-1]], ids=["static", "faulty"])
def test_replicate_0_ignores_other_replicates_and_the_first_chain_ignores_extrapolation(go, network):
    alone = go(NOISY, {"network": network, "replicates": 1, "algorithm.richardson_romberg": False})
    for extrapolation in True, {"levels": 3, "samples": "independent"}:
        among = go(NOISY, {"network": network, "replicates": 37, "algorithm.richardson_romberg": extrapolation})
        for name in "final", "tail_mean", "tail_variance", "at_tau":
            assert np.array_equal(alone.state[name], among.state[name][:1, :1])
        assert alone.metrics.equals(among.metrics.filter(series="step", replicate=0))


@pytest.mark.parametrize(("agents", "replicates"), [(3000, 1), (12, 2001)], ids=["agents", "replicates"])
@pytest.mark.parametrize("network", [{"graph": "complete"}, NETWORKS[-1]], ids=["complete", "faulty"])
def test_threads_that_split_the_agents_or_the_replicates_change_no_bit(agents, replicates, network):
    scenario = NOISY | {"agents": agents, "replicates": replicates, "network": network}
    groups = [packed(scenario, threads) for threads in (1, 2, 3)]
    for group in groups:
        asyncio.run(group.advance(0, 20))
    for group in groups[1:]:
        for name, array in groups[0].snapshot().arrays.items():
            assert np.array_equal(array, group.snapshot().arrays[name]), name


def test_fresh_processes_with_different_hash_seeds_agree(go, tmp_path):
    first = go(NOISY, {"network.graph": "random_regular"})
    environment = os.environ | {"PYTHONHASHSEED": "123", "OPENBLAS_NUM_THREADS": "1"}
    done = gossiplab("run", first.folder / "scenario.toml", "--out", tmp_path / "again", "--no-report", env=environment)
    assert done.returncode == 0, done.stderr
    assert_same_bits(first, load(tmp_path / "again"))


def test_workers_get_connected_stretches_of_a_shuffled_ring():
    order = np.random.default_rng(0).permutation(100)
    graph = {"kind": "edges", "edges": np.column_stack([order, np.roll(order, 1)])}
    assert Layout(Network.model_validate({"graph": graph}).build(100, 0), 2, "auto").crossing == 4
