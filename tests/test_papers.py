"""The bundled scenarios show what the two papers claim."""

import numpy as np
import pytest
from support import REFERENCE
from test_theory_against_runs import assert_agrees, variances

from gossiplab.orchestration import check

slow = pytest.mark.slow


def bias(run, series):
    return np.linalg.norm(run.tail_mean[series].mean(axis=0) - run.theory["optimum"], axis=1).mean()


def slope(x, y):
    return np.polyfit(np.log(x), np.log(y), 1)[0]


def test_extrapolation_cuts_the_bias_of_figure_2_twentyfold(go):
    run = go("figure2_left")
    assert 0.005 < bias(run, "step") < 0.02
    assert bias(run, "step") / bias(run, "extrapolated") > 20
    np.testing.assert_allclose(run.final["extrapolated"][0], run.theory["extrapolated_limit"], atol=1e-8)


@slow
def test_with_samples_only_the_extrapolated_error_is_mostly_noise(go):
    run = go("figure2_right")
    assert bias(run, "step") ** 2 > 3 * variances(run).mean()
    assert bias(run, "extrapolated") ** 2 < variances(run, "extrapolated").mean() / 10


@slow
def test_the_bias_is_of_first_order_and_extrapolated_of_second(go):
    sweep = go("bias_against_step")
    steps = [settings["algorithm.step"] for settings in sweep.settings]
    for series, order in ("step", 1), ("extrapolated", 2):
        assert slope(steps, [bias(run, series) for run in sweep.runs]) == pytest.approx(order, abs=0.1)


@slow
def test_figure_1_shows_linear_speed_up_and_the_ring_losing_it(go):
    sweep, measured = go("figure1"), {}
    for settings, run, table in zip(sweep.settings, sweep.runs, check("figure1")["cells"], strict=True):
        graph = settings["network.graph"] if isinstance(settings["network.graph"], str) else "clusters"
        assert_agrees(variances(run), table["linearised_variance"])
        measured.setdefault((settings["case"], graph), []).append(variances(run).mean())
        if settings["agents"] == 4:
            assert variances(run).mean() == pytest.approx(np.trace(table["covariance"]), rel=0.1)
    for case in "heterogeneous", "homogeneous":
        assert slope([4, 16, 64, 256], measured[case, "complete"]) == pytest.approx(-1, abs=0.1)
        assert measured[case, "ring"][-1] > 3 * measured[case, "complete"][-1]


@slow
def test_on_sixteen_agents_every_graph_has_the_first_order_variance(go):
    sweep = go("figure1", {"agents": 16, "replicates": 200, "sweep.cases": [{"name": "heterogeneous"}]})
    for run in sweep.runs:
        assert variances(run).mean() == pytest.approx(np.trace(run.theory["covariance"]), rel=0.1)


@slow
def test_the_noise_bias_is_that_of_proposition_4_5(go):
    settings = {"problem.stream": "iid", "rounds": 2_500_000, "replicates": 64, "record": {"points": 2, "tail": 0.95}}
    settings["algorithm.richardson_romberg"] = False
    run = go(REFERENCE / "logistic.toml", settings | {"network.graph": "complete", "algorithm.step": 0.05})
    shifts = (run.tail_mean["step"] - run.theory["fixed_point"]).mean(axis=1)
    assert (np.abs(shifts.mean(axis=0)) > 10 * shifts.std(axis=0, ddof=1) / 8).all()
    assert_agrees(shifts, run.theory["noise_bias"])
    ring = go(REFERENCE / "logistic.toml", settings)
    assert_agrees(ring.tail_mean["step"] - ring.theory["fixed_point"], ring.theory["graph_noise_bias"], slack=0.02)


def test_coupled_runs_contract_at_least_as_proposition_4_1_says(go):
    one, other = go("contraction").runs
    squares = ((one.state["iterates"] - other.state["iterates"]) ** 2).sum(axis=(-1, -2))
    rounds = one.state["iterate_rounds"]
    distances = np.moveaxis(squares, squares.shape.index(len(rounds)), 0).reshape(len(rounds), -1).mean(axis=1)
    assert (distances[1:] <= distances[:-1] * one.theory["contraction"] ** np.diff(rounds)).all()
    assert 0 < distances[-1] < 1e-12


@slow
def test_the_non_convex_rate_is_log_t_over_root_t(go):
    for run in go("nonconvex_rate").runs:
        recorded = run.metrics["round"].unique().sort().to_numpy()
        rounds, horizons = np.arange(10**6 + 1), np.geomspace(1e3, 1e6, 7).astype(int)
        steps = 1 / np.sqrt(rounds + 11)
        for values in run.metrics["gradient_norm"] ** 2, run.metrics["consensus_error"]:
            curve = np.interp(rounds, recorded, values.to_numpy().reshape(-1, len(recorded)).mean(axis=0))
            assert slope(horizons, (np.cumsum(steps * curve) / np.cumsum(steps))[horizons]) <= -0.3
