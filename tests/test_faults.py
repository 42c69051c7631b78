import asyncio

import numpy as np
import pytest
from rounds import flat_problem, matrices, metropolis, packed
from support import REFERENCE, assert_same_bits

from gossiplab.orchestration import InputError

QUADRATIC = REFERENCE / "quadratic.toml"
HESSIANS, OPTIMA = (np.load(REFERENCE / "quadratic.npz")[name] for name in ("hessians", "optima"))
W = metropolis(5, [[0, 1], [0, 2], [0, 3], [3, 4]])
UNBALANCED = {
    "kind": "edges",
    "edges": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [5, 0], [0, 2], [0, 4]],
    "directed": True,
}


def gradient(theta):
    return np.einsum("kij,kj->ki", HESSIANS, theta - OPTIMA)


def test_zero_faults_give_the_bits_of_none(go):
    faults = {"loss": 0, "delay": 0, "offline": 0.0, "slow": 0}
    assert_same_bits(
        go(QUADRATIC, {"problem.noise": 1.0}), go(QUADRATIC, {"problem.noise": 1.0, "network.faults": faults})
    )


@pytest.mark.parametrize("faults", [{"loss": 1.0}, {"loss": 1.0, "delay": 2}], ids=str)
def test_total_loss_is_local_sgd(go, faults):
    theta = np.zeros((5, 3))
    for _ in range(30):
        theta = theta - 0.05 * gradient(theta)
    result = go(QUADRATIC, {"network.faults": faults}, group_size=1)
    np.testing.assert_allclose(result.final["step"][0], theta, atol=1e-14)
    assert result.metrics["messages"][-1] == 240


@pytest.mark.parametrize(("kind", "axis"), [("dsgd", -1), ("push_sum", -2)])
def test_loss_is_one_way_and_its_weight_goes_to_the_receiver_or_back_to_the_sender(tmp_path, kind, axis):
    rounds = matrices(tmp_path, {"graph": "ring", "faults": {"loss": 0.3}}, 300, replicates=4, kind=kind)
    np.testing.assert_allclose(rounds.sum(axis=axis), 1, atol=1e-15)
    agents = np.arange(6)
    there, back = rounds[..., agents, agents - 1] == 0, rounds[..., agents - 1, agents] == 0
    for observed, chance in (there, 0.3), (there & back, 0.09):
        assert abs(observed.mean() - chance) < 4 * np.sqrt(chance * (1 - chance) / observed.size)


def test_a_fixed_delay_mixes_old_values_and_one_s_own_until_they_come(go):
    theta, halves, own = np.zeros((5, 3)), [], np.diag(np.diag(W))
    for round in range(30):
        halves.append(theta - 0.05 * gradient(theta))
        theta = own @ halves[-1] + (W - own) @ halves[round - 2] if round >= 2 else halves[-1]
    np.testing.assert_allclose(go(QUADRATIC, {"network.faults.delay": 2}).final["step"][0], theta, atol=1e-14)


def test_under_random_delay_the_newest_value_that_has_arrived_is_mixed(tmp_path):
    """Agent 1 sends the round's number, so agent 0 shows the age of what it mixed."""
    network = {"graph": "path", "faults": {"delay": {"kind": "random", "maximum": 3}}}
    scenario = {"rounds": 40, "replicates": 500, "network": network, "algorithm": {"step": 1.0}}
    group, ages = packed(scenario | {"problem": flat_problem(tmp_path, 2, 6)}), []
    for round in range(40):
        state = group.snapshot(["theta"])
        state.arrays["theta"][:] = np.array([0, round]).reshape(2, 1, 1, 1)
        group.restore(state)
        asyncio.run(group.advance(round, round + 1))
        ages.append(round - 2 * group.snapshot(["theta"]).arrays["theta"][0, :, 0, 0])
    ages = np.array(ages[4:])
    assert (np.diff(ages, axis=0) <= 1).all()
    none_newer = np.cumprod([1, 3 / 4, 2 / 4, 1 / 4, 0])
    for age, chance in enumerate(-np.diff(none_newer)):
        shares = (ages == age).mean(axis=0)
        assert abs(shares.mean() - chance) < 4 * shares.std() / np.sqrt(500)


@pytest.mark.parametrize("schedule", ["static", {"kind": "dropout", "probability": 0.2}], ids=str)
def test_push_sum_conserves_its_mass_under_loss_delay_and_churn(tmp_path, schedule):
    faults = {"loss": 0.3, "delay": {"kind": "random", "maximum": 3}, "offline": {"probability": 0.2, "duration": 3}}
    start = np.arange(36.0).reshape(6, 6)
    group = packed(
        {
            "rounds": 2000,
            "replicates": 3,
            "network": {"graph": UNBALANCED, "schedule": schedule, "faults": faults},
            "problem": flat_problem(tmp_path, 6, 6),
            "algorithm": {"kind": "push_sum", "step": 1.0, "start": start},
        }
    )
    for round in range(0, 2000, 20):
        asyncio.run(group.advance(round, round + 20))
        state = group.snapshot().arrays
        waiting = (state["shelves"] * (state["stamps"] > 0)[..., None]).sum(axis=(0, 2))
        np.testing.assert_allclose(state["mass"].sum(axis=0)[:, 0] + waiting[:, 6:], 6, rtol=1e-12)
        np.testing.assert_allclose(
            state["numerator"].sum(axis=0)[:, 0] + waiting[:, :6], [start.sum(axis=0)] * 3, rtol=1e-12
        )
    np.testing.assert_allclose(state["theta"], np.broadcast_to(start.mean(axis=0), state["theta"].shape), rtol=1e-9)


def test_push_sum_is_refused_where_an_agent_could_be_left_with_no_mass(go):
    network = {"graph": "ring", "weights": {"kind": "laplacian", "t": 0.5}, "faults": {"delay": 1}}
    with pytest.raises(InputError, match="set `lazy` above 0"):
        go(QUADRATIC, {"algorithm.kind": "push_sum", "network": network})


@pytest.mark.parametrize("kind", ["dsgd", "gradient_tracking"])
def test_an_offline_agent_stands_still_for_the_rounds_of_its_trace(go, tmp_path, kind):
    (tmp_path / "offline.csv").write_text("agent,start,stop\n3,5,9\n3,7,12\n1,20,21\n")
    offline = {"kind": "trace", "path": tmp_path / "offline.csv"}
    result = go(QUADRATIC, {"algorithm.kind": kind, "network.faults.offline": offline})
    still = (np.diff(result.state["iterates"][:, 0, 0], axis=0) == 0).all(axis=2)
    assert np.argwhere(still).tolist() == [*([round, 3] for round in range(5, 12)), [20, 1]]
    assert result.metrics.select("gradients", "messages").row(-1) == (150 - 8, 240 - 7 * 4 - 2)


def test_random_churn_takes_agents_out_for_whole_stretches(tmp_path):
    network = {"graph": "complete", "faults": {"offline": {"probability": 0.1, "duration": 4}}}
    alone = np.einsum("trkk->trk", matrices(tmp_path, network, 200, replicates=20)) > 0.99
    assert (alone.reshape(50, 4, -1) == alone[::4].reshape(50, 1, -1)).all()
    assert abs(alone[::4].mean() - 0.1) < 4 * np.sqrt(0.09 / alone[::4].size)


def test_a_slow_agent_steps_in_some_rounds_and_mixes_in_all(go):
    theta = np.zeros((5, 3))
    for round in range(30):
        theta = W @ (theta - 0.05 * gradient(theta) * [[1], [round % 3 == 2], [1], [1], [round % 3 == 2]])
    result = go(QUADRATIC, {"network.faults.slow": {"kind": "periodic", "period": 3, "agents": [1, 4]}})
    np.testing.assert_allclose(result.final["step"][0], theta, atol=1e-14)
    assert result.metrics["gradients"][-1] == 3 * 30 + 2 * 10
    taken = go(QUADRATIC, {"network.faults.slow": 0.25, "rounds": 4000}).metrics["gradients"][-1]
    assert abs(taken - 15_000) < 4 * np.sqrt(20_000 * 0.25 * 0.75)


def test_faults_call_agents_what_a_numbered_graph_calls_them(go):
    graph = {"kind": "edges", "edges": [[0, 1], [0, 2], [0, 3], [3, 4]]}

    def final(agent, **names):
        slow = {"kind": "periodic", "period": 3, "agents": [agent]}
        return go(QUADRATIC, {"network.graph": graph | names, "network.faults.slow": slow}).final["step"]

    assert np.array_equal(final(2, names=list("12345")), final(1))
    with pytest.raises(InputError, match="names agent 0, but the graph has none; its agents go from 1 to 5"):
        final(0, names=list("12345"))


def test_a_schedule_calls_agents_what_a_numbered_graph_calls_them(go):
    graph = {"kind": "edges", "edges": [[0, 1], [0, 2], [0, 3], [3, 4]]}

    def final(first, **names):
        edges = (np.array([[[0, 1], [3, 4]], [[0, 2], [0, 3]]]) + first).tolist()
        settings = {"network.graph": graph | names, "network.schedule": {"kind": "sequence", "edges": edges}}
        return go(QUADRATIC, settings).final["step"]

    assert np.array_equal(final(1, names=list("12345")), final(0))
