import numpy as np
import pytest
from support import REFERENCE

from gossiplab.orchestration import resume
from gossiplab.orchestration.timeline import spaced

NOISY = {"problem.noise": 1.0, "replicates": 3, "rounds": 80, "algorithm.richardson_romberg": {"levels": 3}}


@pytest.mark.parametrize(("rounds", "points"), [(1, 200), (5, 2), (199, 200), (250, 200), (10**4, 50), (10**12, 200)])
def test_recorded_rounds_hold_both_ends_and_as_many_points_as_fit(rounds, points):
    recorded = spaced(rounds, points)
    assert (recorded[0], recorded[-1], len(recorded)) == (0, rounds, min(points, rounds + 1))
    assert (np.diff(recorded) > 0).all()


def test_recorded_rounds_fill_a_linear_and_a_logarithmic_axis():
    recorded = spaced(10**6, 200)
    assert np.histogram(recorded, 10)[0].min() >= 9 and np.histogram(np.log10(recorded[1:]), 6)[0].min() >= 8


def test_metrics_and_tail_moments_are_those_of_the_iterates(go):
    result = go(REFERENCE / "quadratic.toml", NOISY)
    state, arrays = result.state, np.load(REFERENCE / "quadratic.npz")
    iterates = state["iterates"]
    assert result.manifest["tail_start"] == 40 and np.array_equal(iterates[-1], state["final"])
    np.testing.assert_allclose(state["tail_mean"], iterates[41:].mean(axis=0), atol=1e-14)
    np.testing.assert_allclose(state["tail_variance"], iterates[41:].var(axis=0), atol=1e-14)
    np.testing.assert_allclose(state["batch_means"], iterates[41:].reshape(20, 2, 4, 3, 5, 3).mean(axis=1), atol=1e-12)

    theta = np.moveaxis(iterates, 0, 2)
    mean = theta.mean(axis=3, keepdims=True)
    slopes = np.einsum("kij,srtkj->srtki", arrays["hessians"], mean - arrays["optima"])
    expected = {
        "loss": (slopes * (mean - arrays["optima"])).sum(axis=4).mean(axis=3) / 2,
        "gradient_norm": np.linalg.norm(slopes.mean(axis=3), axis=3),
    }
    for name, centre in ("error", result.theory["optimum"]), ("consensus_error", mean):
        distances = np.linalg.norm(theta - centre, axis=4)
        expected |= {name: distances.mean(axis=3), f"squared_{name}": (distances**2).mean(axis=3)}
    for name, values in expected.items():
        np.testing.assert_allclose(result.metrics[name], values.ravel(), atol=1e-13, err_msg=name)


def test_what_is_recorded_does_not_change_the_run(go):
    dense, sparse = (go(REFERENCE / "quadratic.toml", NOISY | {"record.points": points}) for points in (200, 2))
    for name in "final", "tail_mean", "tail_variance":
        assert np.array_equal(dense.state[name], sparse.state[name])


def test_scans_of_the_data_are_rationed_and_always_hold_both_ends(go):
    metrics = go(REFERENCE / "logistic.toml", {"record.scans": 3}).metrics.filter(series="step")
    assert metrics.drop_nulls("loss")["round"].to_list() == [0, 25, 50] and metrics["error"].null_count() == 0


@pytest.mark.parametrize(("rounds", "points"), [(20_000, 200), (20_003, 200), (500, 200), (25, 2)])
def test_with_local_steps_the_recorded_rounds_fall_on_exchanges(go, rounds, points):
    settings = {"network.graph": "complete", "network.every": 10, "rounds": rounds, "record.points": points}
    curve = go(REFERENCE / "quadratic.toml", settings).curve("consensus_error")
    assert (curve.rounds[0], curve.rounds[-1], len(curve.rounds)) == (0, rounds, min(points, rounds // 10 + 1))
    assert not (curve.rounds[:-1] % 10).any()
    assert curve.values[..., 1:-1].max(initial=0) < 1e-15


def test_a_last_round_between_exchanges_changes_no_cost_and_gives_no_weighted_average(go):
    settings = {"network.graph": "complete", "network.every": 10, "algorithm.step": 0.02}
    whole, odd = (go(REFERENCE / "quadratic.toml", settings | {"rounds": rounds}) for rounds in (1000, 1005))
    accuracy = 1.05 * whole.curve("error").values[0, 0, -1]
    assert odd.curve("error").values[0, 0, -1] > accuracy
    assert whole.cost(accuracy)["round"][0] == odd.cost(accuracy)["round"][0] > 0
    assert not resume(odd.folder, 2000, report=False).weighted_averages.height
