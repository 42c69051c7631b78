import json

import numpy as np
import pytest
from support import REFERENCE

from gossiplab.agents.problems import Problem

EXPECTED = json.loads((REFERENCE / "td.expected.json").read_text())
MDP = dict(np.load(REFERENCE / "td.npz"))


def test_the_reference_run_has_the_exact_long_run_means_and_extrapolation_removes_their_bias(go):
    result = go(REFERENCE / "td.toml", {"record.points": 2})
    for series, key in ("step", "stationary_mean"), ("step/2", "stationary_mean/step/2"):
        means = result.tail_mean[series]
        assert (np.abs(means.mean(axis=0) - EXPECTED[key]) < 4 * means.std(axis=0, ddof=1) / 10).all()
    gaps = {
        name: np.linalg.norm(mean.mean(axis=(0, 1)) - EXPECTED["optimum"]) for name, mean in result.tail_mean.items()
    }
    print(gaps)
    assert gaps["extrapolated"] < gaps["step"] / 10
    np.testing.assert_allclose(result.theory["optimum"], EXPECTED["optimum"], atol=1e-12)


def test_on_a_shared_trajectory_the_agents_mean_is_centralised_td(go, tmp_path):
    np.savez(tmp_path / "one.npz", **MDP | {"rewards": MDP["rewards"].mean(axis=0, keepdims=True)})
    short = {"rounds": 500, "replicates": 3}
    central = go(REFERENCE / "td.toml", short | {"problem.path": str(tmp_path / "one.npz")}).final["step"][:, 0]
    np.testing.assert_allclose(go(REFERENCE / "td.toml", short).final["step"].mean(axis=1), central, atol=1e-12)
    apart = go(REFERENCE / "td.toml", short | {"problem.trajectory": "independent"}).final["step"].mean(axis=1)
    assert np.abs(apart - central).max() > 0.01


def test_iid_transitions_leave_no_bias_in_the_agents_mean(go):
    result = go(REFERENCE / "td.toml", {"problem.trajectory": "iid", "rounds": 40_000, "record.points": 2})
    means = result.tail_mean["step"].mean(axis=1)
    assert (np.abs(means.mean(axis=0) - EXPECTED["optimum"]) < 4 * means.std(axis=0, ddof=1) / 10).all()


def test_the_value_error_is_the_distance_to_the_true_values_under_the_stationary_law(go):
    result = go(REFERENCE / "td.toml", {"rounds": 50, "replicates": 1, "algorithm.richardson_romberg": False})
    values = sum(np.linalg.matrix_power(0.8 * MDP["transition"], n) @ MDP["rewards"].mean(axis=0) for n in range(300))
    law = np.linalg.matrix_power(MDP["transition"], 1000)[0]
    errors = np.sqrt((result.final["step"][0] @ MDP["features"].T - values) ** 2 @ law)
    assert result.metrics["value_error"][-1] == pytest.approx(errors.mean(), rel=1e-10)


@pytest.mark.parametrize(("mdp", "states"), [("garnet", 20), ("random_walk", 9), ("grid_world", 25)])
def test_with_a_feature_for_each_state_the_optimum_solves_bellman_s_equation(mdp, states):
    objective = Problem.model_validate({"kind": "td", "mdp": {"kind": mdp, "dimension": states}}).build(3, 0)
    values = objective.optimum
    np.testing.assert_allclose(values, objective.rewards.mean(axis=0) + 0.9 * objective.transition @ values, atol=1e-10)
    assert np.ptp(objective.rewards, axis=0).min() > 0


@pytest.mark.parametrize("right", [0.05, 0.5, 0.7, 0.95])
@pytest.mark.parametrize("states", [2, 20, 600, 10_000])
def test_a_drifting_walk_has_its_geometric_law_however_rare_its_first_state(states, right):
    mdp = {"kind": "random_walk", "states": states, "right": right, "dimension": 2}
    logs = np.arange(states) * np.log(right / (1 - right))
    expected = np.exp(logs - logs.max())
    law = Problem.model_validate({"kind": "td", "mdp": mdp}).build(1, 0).law
    assert np.abs(law - expected / expected.sum()).sum() < 1e-8
